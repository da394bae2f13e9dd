find_package(OpenSSL REQUIRED)

gradsync_library(control SOURCES *.cc tracker/*.cc
  DEPS gradsync_core gradsync_proto absl::flags_reflection OpenSSL::Crypto)
