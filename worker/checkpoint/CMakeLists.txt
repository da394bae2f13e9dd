find_package(nlohmann_json CONFIG REQUIRED)

gradsync_library(checkpoint
  SOURCES checkpoint_folder.cc checksummed_file.cc safetensors.cc
  DEPS gradsync_data gradsync_runtime nlohmann_json::nlohmann_json)
