gradsync_library(transport
  SOURCES memory_network.cc mpi_messenger.cc mpi_world.cc progress_thread.cc
  DEPS gradsync_core MPI::MPI_CXX)
