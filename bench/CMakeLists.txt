# The peers share no code with gradsync. Only `./dev bench` needs them.
add_executable(mpi_allreduce EXCLUDE_FROM_ALL peers/mpi_allreduce.cc)
target_link_libraries(mpi_allreduce PRIVATE MPI::MPI_CXX)

add_executable(tcp_echo EXCLUDE_FROM_ALL peers/tcp_echo.cc)
target_link_libraries(tcp_echo PRIVATE Threads::Threads)

add_custom_target(peers DEPENDS mpi_allreduce tcp_echo)
