gradsync_library(runtime SOURCES *.cc DEPS gradsync_allreduce gradsync_grpc_messenger gradsync_ps)

# What a program links to use the public headers. Shared, so that its users need only Abseil's.
add_library(gradsync_shared SHARED $<TARGET_OBJECTS:gradsync_runtime>)
add_library(gradsync::gradsync ALIAS gradsync_shared)
target_compile_features(gradsync_shared PUBLIC cxx_std_20)
target_include_directories(gradsync_shared
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(gradsync_shared
  PUBLIC absl::status absl::statusor absl::strings absl::time
  PRIVATE $<BUILD_INTERFACE:gradsync_runtime>)
set_target_properties(gradsync_shared PROPERTIES OUTPUT_NAME gradsync EXPORT_NAME gradsync
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
