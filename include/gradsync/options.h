#ifndef GRADSYNC_OPTIONS_H_
#define GRADSYNC_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace gradsync {

enum class Mode { kPs, kAllreduce };

enum class Algorithm {
  kAuto,       // NCCL for CUDA tensors; otherwise by each group's size and the workers' layout.
  kRing,       // A pipelined ring of point-to-point messages.
  kMpi,        // The MPI library's MPI_Iallreduce.
  kNccl,       // As kAuto, but Create fails where there is no NCCL or no GPU.
  kMultiring,  // Rings within each host, then within each rack, then between racks.
  kTree,       // Binary trees at those levels.
};

enum class Transport {
  // Within a host: Unix sockets in PS mode, and for allreduce shared memory, or TCP without MPI.
  kAuto,
  kTcp,  // TCP everywhere.
};

// How the shards update the weights that they hold: see ParameterServer.
struct ServerOptimizer {
  // As torch.optim's, with Adam's default betas and epsilon.
  enum class Rule { kSgd, kAdam };

  Rule rule = Rule::kSgd;
  double momentum = 0;  // Only for SGD.
  double weight_decay = 0;

  // How many pushes a worker may be ahead of the slowest. Without a value, any number.
  std::optional<int> staleness = 0;
};

// Every rank of a job must give the same options, apart from `rank`, `gpu`, `coordinator` and
// `interface`. The token and TLS come from the environment: see docs/clusters.md.
struct Options {
  Mode mode = Mode::kAllreduce;
  Algorithm algorithm = Algorithm::kAuto;  // Allreduce only.
  int servers = 0;  // PS only: dedicated shards. With none, each worker runs a shard.
  Transport transport = Transport::kAuto;

  // This process's rank and the number of workers. If unset, they come from the innermost launcher:
  // mpirun, srun, or one that sets RANK and WORLD_SIZE. With no launcher the job has one worker.
  std::optional<int> rank;
  std::optional<int> workers;

  // The CUDA device that holds this rank's CUDA tensors. By default it follows the rank's local
  // rank on its host.
  std::optional<int> gpu;

  // HOST:PORT where rank 0 listens and the other processes join. Not needed where the gradsync
  // command or MPI started the workers, unless servers are started by hand.
  std::string coordinator;

  // The network that the job's TCP traffic takes: an interface's name, such as eth0, or a subnet,
  // such as 10.0.0.0/24. By default, the one that leads to the coordinator.
  std::string interface;

  // How long a process may stay silent before the job fails.
  absl::Duration timeout = absl::Seconds(60);

  // Adds the ranks' copies in a fixed order, so that the same inputs always give the same bits.
  // Allreduce does so anyway; a shard must then hold copies that come early.
  bool deterministic = false;

  // Tuning; 0 leaves the choice to the backend.
  int64_t chunk_bytes = 0;   // The most that one message carries.
  int64_t window_bytes = 0;  // How much a worker sends ahead of its receivers' credit.

  std::optional<ServerOptimizer> server_optimizer;  // PS only.

  // HOST:PORT of a spanning-tree tracker, through which the ranks with the same `job_id` find each
  // other. They then allreduce over plain TCP, and need neither MPI nor `coordinator`.
  std::string tracker;
  uint64_t job_id = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_OPTIONS_H_
