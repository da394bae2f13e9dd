#ifndef GRADSYNC_CLUSTER_SLURM_H_
#define GRADSYNC_CLUSTER_SLURM_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/hostfile.h"

namespace gradsync {

// As a job's hostfile, this name stands for the nodes of the allocation that we are in.
inline constexpr std::string_view kSlurmHostfile = "slurm";

// True inside an allocation, unless it is one node and we are on it, or srun started us.
bool WantsSlurmHosts();

// Whether we run on the node that Slurm knows by this name, which need not be its host name.
bool IsThisNode(std::string_view node);

struct Allocation {
  std::vector<Host> nodes;  // With a slot for each task.
  // False if the task count is Slurm's default, which takes no account of a worker's threads.
  bool tasks_requested = false;
};

// InvalidArgument outside an allocation.
absl::StatusOr<Allocation> ReadAllocation();

// Pairs the lines of `names` with `tasks_per_node`, which Slurm writes as in "2(x3),1".
absl::StatusOr<std::vector<Host>> ParseNodes(std::string_view names,
                                             std::string_view tasks_per_node);

// From what `scontrol --details show job` prints: each list of nodes, such as "n[1-2]", with the
// number of GPUs that the job has on each of those nodes.
std::map<std::string, int> ParseGpusByNodeList(std::string_view details, std::string_view job_id);

// The start of a command that runs its further arguments on `node`, with all of the CPUs and GPUs
// that the allocation has there.
std::vector<std::string> SrunPrefix(std::string_view node);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_SLURM_H_
