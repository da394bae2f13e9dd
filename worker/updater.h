#ifndef GRADSYNC_WORKER_UPDATER_H_
#define GRADSYNC_WORKER_UPDATER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "gradsync/kv_store.h"
#include "worker/trainer.h"

namespace gradsync {

// How gradients become new weights: by each worker's optimizer, or by the servers'.
class Updater {
 public:
  virtual ~Updater() = default;

  // Called before the first step of a launch, once all ranks hold the same weights and training
  // state.
  virtual absl::Status Begin(int64_t /*steps_taken*/) { return absl::OkStatus(); }

  virtual Ticket Send(const std::string& key, TensorView gradient, double learning_rate) = 0;

  // Called once the tickets of all the stage's gradients have ended.
  virtual absl::Status Apply(int stage, double learning_rate) = 0;

  // Gives all ranks the same weights, and the optimizer's state to those that pass `with_state`.
  // Every rank must call it with no update pending, and pass a barrier before its next step.
  virtual absl::Status Synchronize(int64_t /*steps_taken*/, bool /*with_state*/) {
    return absl::OkStatus();
  }
};

// Uses the servers' optimizer if the store has servers that hold weights. The parameters' keys must
// exist, and the arguments must outlive the result. `stale` says whether each worker's gradient is
// an update of its own.
std::unique_ptr<Updater> MakeUpdater(Trainer& trainer, KVStore& store, bool stale);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_UPDATER_H_
