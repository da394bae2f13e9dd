#ifndef GRADSYNC_WORKER_ASYNC_STEPS_H_
#define GRADSYNC_WORKER_ASYNC_STEPS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/engine.h"
#include "worker/step_loop.h"

namespace gradsync {

// Asynchronous training. A step of the job is still one batch for each worker, but whichever rank
// is free takes the next batch, so a fast rank takes more of them than a slow one.

struct AsyncHooks {
  std::function<double(int64_t step)> learning_rate;
  std::function<ControlRequests()> requests;
  // Called for each of the job's steps, with its time by this rank's clock.
  std::function<void(const StepLoop::Timing&)> on_step;
};

struct AsyncResult {
  std::vector<double> losses;  // Each step's mean.
  ControlRequests agreed;
};

// Takes the job's steps from `first` up to `end`. It ends early, after at least one step, if a rank
// makes a control request or has a loss that is not finite. Every rank calls it, and all return the
// same result with no update pending.
absl::StatusOr<AsyncResult> TakeAsyncSteps(int64_t first, int64_t end, const AsyncHooks& hooks,
                                           StepLoop& loop, Trainer& trainer, Engine& store);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_ASYNC_STEPS_H_
