find_package(nlohmann_json CONFIG REQUIRED)

gradsync_library(checkpoint SOURCES *.cc
  DEPS gradsync_data gradsync_runtime nlohmann_json::nlohmann_json)
