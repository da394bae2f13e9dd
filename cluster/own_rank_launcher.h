#ifndef GRADSYNC_CLUSTER_OWN_RANK_LAUNCHER_H_
#define GRADSYNC_CLUSTER_OWN_RANK_LAUNCHER_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "cluster/launcher.h"
#include "job/job.h"
#include "job/plan.h"
#include "job/request.h"
#include "runtime/rank_placement.h"
#include "worker/trainer.h"

// For a `gradsync train` or `bench` that mpirun, srun or the user has started as one rank of a job.

namespace gradsync {

// These return InvalidArgument for what such a process cannot do, before and after planning.
absl::Status CheckRequestOfOwnRank(const Request& request, const RankPlacement& placement);
absl::Status CheckPlanOfOwnRank(const Plan& plan, const RankPlacement& placement);

// Must end the process, since compute cannot be interrupted. Only one thread calls it.
using ExitOnFailure = std::function<void(const Assignment&, const absl::Status& failure)>;

// Returns a launcher that starts no process, and runs the rank in this one, once. Only rank 0 gets
// progress and the ranks' results.
std::unique_ptr<Launcher> MakeOwnRankLauncher(const RankPlacement& placement,
                                              TrainerFactory make_trainer,
                                              ExitOnFailure exit_on_failure);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_OWN_RANK_LAUNCHER_H_
