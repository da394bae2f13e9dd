#ifndef GRADSYNC_WORKER_BASELINE_H_
#define GRADSYNC_WORKER_BASELINE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "worker/tasks.h"
#include "worker/workload.h"

namespace gradsync {

// Whether rank 0 is to be timed alone first: `train` has no other baseline for its metrics.
bool WantsBaseline(const v1::Assignment& assignment);

// The seconds of a few steps, after warm-up, of one worker of this job that does not communicate.
// It trains a model of its own, which is gone when this returns.
absl::StatusOr<std::vector<double>> TimeStepsAlone(v1::Job job,
                                                   const WorkloadFactory& make_workload,
                                                   const ProgressSink& report);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_BASELINE_H_
