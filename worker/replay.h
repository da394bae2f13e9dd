#ifndef GRADSYNC_WORKER_REPLAY_H_
#define GRADSYNC_WORKER_REPLAY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/workload.h"

namespace gradsync {

// A workload that sleeps through the job's profile instead of computing. Its gradients are real,
// though divided in size by the job's shrink, and every element of every mean is checked.
absl::StatusOr<std::unique_ptr<Workload>> MakeReplayWorkload(const v1::Job& job, int rank);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_REPLAY_H_
