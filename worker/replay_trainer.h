#ifndef GRADSYNC_WORKER_REPLAY_TRAINER_H_
#define GRADSYNC_WORKER_REPLAY_TRAINER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "job/job.h"
#include "worker/trainer.h"

namespace gradsync {

// Makes a trainer that sleeps through the replay's profile instead of computing. It sends real
// gradients, divided in size by the job's shrink, and checks every element of every mean.
absl::StatusOr<std::unique_ptr<Trainer>> MakeReplayTrainer(const Replay& replay, const Job& job,
                                                           int rank);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_REPLAY_TRAINER_H_
