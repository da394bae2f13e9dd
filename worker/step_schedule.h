#ifndef GRADSYNC_WORKER_STEP_SCHEDULE_H_
#define GRADSYNC_WORKER_STEP_SCHEDULE_H_

#include <vector>

#include "job/job.h"

namespace gradsync {

// One thing that a worker does in a training step.
struct StepAction {
  enum class Kind {
    kUpdate,           // Waits for one stage's means and applies them, if any are pending.
    kForward,          // Runs one stage's forward pass.
    kAccumulate,       // Runs a whole backward pass whose gradients stay on this worker.
    kBackwardAndPush,  // Runs a whole backward pass, and pushes each gradient as soon as it exists.
    kBackwardAndHold,  // Runs a whole backward pass, and holds the gradients until kPushHeld.
    kPushHeld,         // Pushes the held gradients, those of the first stage first.
    kShareLoss,        // Starts averaging the loss over the workers.
    kReviewMeans,      // Waits for every mean, and then clips or unscales them together.
  };

  Kind kind;
  int stage = 0;  // For kUpdate and kForward.

  bool operator==(const StepAction&) const = default;
};

// The actions of every step, in order. StepLoop carries them out, and the predictor simulates them.
// A job that needs all means before any update cannot have full overlap.
std::vector<StepAction> ScheduleOfStep(int stages, Overlap overlap, int passes = 1,
                                       bool needs_all_means = false);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_STEP_SCHEDULE_H_
