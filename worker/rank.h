#ifndef GRADSYNC_WORKER_RANK_H_
#define GRADSYNC_WORKER_RANK_H_

#include <functional>

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "proto/report.pb.h"
#include "worker/workload.h"

namespace gradsync {

// Those that get news are called on threads of the control plane.
struct RankHooks {
  // Gets every process's reports as the coordinator does, if this process is that: rank 0 of a job
  // that the gradsync command did not start.
  std::function<void(const v1::Report&)> on_report;

  // Gets this rank's own pulses. May be null.
  std::function<void(const v1::Pulse&)> on_pulse;
  // Gets the job's first failure at once, even while this rank is deep in compute. It may end the
  // process.
  std::function<void(const absl::Status&)> on_failure;

  // Asked just before the steps, and at each. If it says so on any rank, all end their training at
  // one step. May be null.
  std::function<bool()> wants_to_stop;
};

enum class Ending { kFinished, kStopped };

// Whether RunRank will use its `make_workload`. Benches and replay do not.
bool NeedsModels(const v1::Assignment& assignment);

// Does one worker's part of `assignment`, as the rank that the environment says this process is.
// When it succeeds on the coordinator, every rank's result has been reported.
absl::StatusOr<Ending> RunRank(const v1::Assignment& assignment,
                               const WorkloadFactory& make_workload, const RankHooks& hooks);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_RANK_H_
