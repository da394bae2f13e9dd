gradsync_test(transport_test SOURCES *_test.cc EXCEPT mpi_abi_test.cc DEPS gradsync_grpc_messenger)

# The one test that links libmpi, as a user's program may. Under a sanitizer it would show no more.
if(NOT GRADSYNC_SANITIZER)
  gradsync_test(mpi_abi_test SOURCES mpi_abi_test.cc DEPS gradsync_transport MPI::MPI_CXX)
endif()
