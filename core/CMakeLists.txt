find_package(hwy CONFIG REQUIRED)

gradsync_library(core SOURCES *.cc gpu/*.cc
  DEPS absl::any_invocable absl::cleanup absl::flat_hash_map absl::flat_hash_set
       absl::node_hash_map absl::status absl::statusor absl::str_format absl::strings absl::time
       hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(version.cc
  PROPERTIES COMPILE_DEFINITIONS GRADSYNC_VERSION="${PROJECT_VERSION}")
# Highway includes this file again for each instruction set.
set_source_files_properties(kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
