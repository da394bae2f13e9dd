find_package(OpenSSL REQUIRED)

# Apart, so that transport/ has sockets without gRPC.
gradsync_library(socket SOURCES socket.cc DEPS gradsync_core)

gradsync_library(control SOURCES *.cc tracker/*.cc EXCEPT socket.cc
  DEPS gradsync_core gradsync_proto gradsync_socket absl::flags_reflection OpenSSL::Crypto)
