gradsync_library(compare
  SOURCES axes.cc bottleneck.cc bounds.cc figures.cc journal.cc machine.cc plan.cc
          recorded_profile.cc result_file.cc slow_link.cc statistics.cc sweep.cc trace_file.cc
          units.cc verdict.cc warnings.cc
  DEPS gradsync_cluster utf8_range::utf8_validity)
set_source_files_properties(machine.cc
  PROPERTIES COMPILE_DEFINITIONS GRADSYNC_GRPC_VERSION="${gRPC_VERSION}")

add_subdirectory(metrics)
add_subdirectory(report)
add_subdirectory(predict)
add_subdirectory(service)
