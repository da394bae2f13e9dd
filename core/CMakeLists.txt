gradsync_library(core
  SOURCES version.cc
  DEPS absl::flat_hash_map absl::status absl::statusor absl::strings absl::str_format absl::time
       Threads::Threads)
set_source_files_properties(version.cc
  PROPERTIES COMPILE_DEFINITIONS GRADSYNC_VERSION="${PROJECT_VERSION}")
