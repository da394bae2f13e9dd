gradsync_library(compare SOURCES *.cc DEPS gradsync_cluster utf8_range::utf8_validity)
set_source_files_properties(machine.cc
  PROPERTIES COMPILE_DEFINITIONS GRADSYNC_GRPC_VERSION="${gRPC_VERSION}")

add_subdirectory(metrics)
add_subdirectory(report)
add_subdirectory(predict)
add_subdirectory(service)
