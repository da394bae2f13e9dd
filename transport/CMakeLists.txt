gradsync_library(transport SOURCES *.cc EXCEPT grpc_messenger.cc
  DEPS gradsync_core gradsync_socket MPI::MPI_CXX)
gradsync_library(grpc_messenger SOURCES grpc_messenger.cc DEPS gradsync_control gradsync_transport)
set_source_files_properties(mpi_library.cc
  PROPERTIES COMPILE_DEFINITIONS GRADSYNC_MPIRUN="${MPIEXEC_EXECUTABLE}")
