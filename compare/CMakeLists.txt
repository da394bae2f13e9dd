# Only cluster/'s abstract Launcher is used here, so nothing that starts a process is linked.
gradsync_library(compare
  SOURCES figures.cc machine.cc plan.cc result_file.cc statistics.cc sweep.cc verdict.cc
  DEPS gradsync_core gradsync_proto MPI::MPI_CXX utf8_range::utf8_validity)
set_source_files_properties(machine.cc
  PROPERTIES COMPILE_DEFINITIONS GRADSYNC_GRPC_VERSION="${gRPC_VERSION}")
