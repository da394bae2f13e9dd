#ifndef GRADSYNC_MODELS_MODEL_TRAINER_H_
#define GRADSYNC_MODELS_MODEL_TRAINER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "data/graph/graph_cache.h"
#include "job/job.h"
#include "worker/trainer.h"

namespace gradsync {

// Makes one rank's trainer for a resolved job with a built-in model, and sets the process's number
// of compute threads to the job's. Calls `fill` if the rank's part of a graph is not in the cache.
absl::StatusOr<std::unique_ptr<Trainer>> MakeModelTrainer(const Job& job, int rank,
                                                          const GraphCache::Filler& fill);

// MakeModelTrainer calls one of these with the job's own workload. They may throw. Tensors have
// PyTorch's names and shapes, and convolution weights lie in memory channels-last.
absl::StatusOr<std::unique_ptr<Trainer>> MakeImageTrainer(const ImageModel& model, const Job& job,
                                                          int rank);
absl::StatusOr<std::unique_ptr<Trainer>> MakeGraphTrainer(const GraphModel& model, const Job& job,
                                                          int rank, const GraphCache::Filler& fill);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_MODEL_TRAINER_H_
