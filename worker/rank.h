#ifndef GRADSYNC_WORKER_RANK_H_
#define GRADSYNC_WORKER_RANK_H_

#include <functional>

#include "absl/status/status.h"
#include "job/job.h"
#include "proto/report.pb.h"
#include "worker/trainer.h"

namespace gradsync {

// The control plane's threads call the first three.
struct RankHooks {
  // Receives every process's reports if this process is the coordinator, which is so for rank 0 of
  // a job that the gradsync command did not start.
  std::function<void(const v1::Report&)> on_report;

  // Receives this rank's own heartbeats. May be null.
  std::function<void(const v1::Heartbeat&)> on_heartbeat;
  // Receives the job's first failure at once, even while this rank is computing. It may end the
  // process.
  std::function<void(const absl::Status&)> on_failure;

  // Called just before the first step, and in every step. If it returns true on any rank, all ranks
  // stop at the same step. May be null.
  std::function<bool()> wants_to_stop;
};

enum class Ending { kFinished, kStopped };

// Does one worker's part of `assignment`, as the rank that the environment says this process is. It
// calls `make_trainer` only for a workload with weights. When it succeeds on the coordinator, every
// rank's result has been reported.
absl::StatusOr<Ending> RunRank(const Assignment& assignment, const TrainerFactory& make_trainer,
                               const RankHooks& hooks);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_RANK_H_
