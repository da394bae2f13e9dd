// Times a blocking, in-place MPI_Allreduce of float32, as `gradsync bench` times a push-pull, and
// prints the median seconds for each size.
//
//   mpirun ... mpi_allreduce WARMUPS BYTES ITERATIONS [BYTES ITERATIONS]...

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace {

double MedianSeconds(int rank, int ranks, int warmups, int64_t bytes, int iterations) {
  std::vector<float> values(bytes / sizeof(float));
  const int sum = ranks * (ranks + 1) / 2;
  std::vector<double> seconds;
  for (int iteration = -warmups; iteration < iterations; ++iteration) {
    std::ranges::fill(values, static_cast<float>(rank + 1));
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    if (iteration >= 0) seconds.push_back(MPI_Wtime() - start);
    if (std::ranges::count(values, static_cast<float>(sum)) != std::ssize(values)) {
      std::fputs("MPI_Allreduce's sum is wrong\n", stderr);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
  // An iteration lasts as long as its slowest rank.
  MPI_Allreduce(MPI_IN_PLACE, seconds.data(), iterations, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  std::ranges::sort(seconds);
  return seconds[iterations / 2];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4 || argc % 2 != 0) {
    std::fputs("usage: mpi_allreduce WARMUPS BYTES ITERATIONS [BYTES ITERATIONS]...\n", stderr);
    return 2;
  }
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int i = 2; i < argc; i += 2) {
    const double seconds =
        MedianSeconds(rank, ranks, std::stoi(argv[1]), std::stoll(argv[i]), std::stoi(argv[i + 1]));
    if (rank == 0) std::printf("%.9f\n", seconds);
  }
  MPI_Finalize();
}
