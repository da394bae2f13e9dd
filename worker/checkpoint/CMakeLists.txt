find_package(nlohmann_json CONFIG REQUIRED)

gradsync_library(checkpoint
  SOURCES checkpoint_folder.cc checksummed_file.cc safetensors.cc
  DEPS gradsync_core gradsync_data gradsync_proto nlohmann_json::nlohmann_json)
