#include "worker/step_schedule.h"

namespace gradsync {

std::vector<StepAction> ScheduleOfStep(int stages, Overlap overlap, int passes,
                                       bool needs_all_means) {
  using enum StepAction::Kind;
  std::vector<StepAction> actions;
  for (int pass = 0; pass < passes; ++pass) {
    if (pass > 0) actions.push_back({kAccumulate});
    for (int stage = 0; stage < stages; ++stage) {
      // These means belong to the previous step.
      if (overlap == Overlap::kFull && pass == 0) actions.push_back({kUpdate, stage});
      actions.push_back({kForward, stage});
    }
  }
  actions.push_back({overlap == Overlap::kNone ? kBackwardAndHold : kBackwardAndPush});
  if (overlap == Overlap::kNone) actions.push_back({kPushHeld});
  actions.push_back({kShareLoss});
  if (needs_all_means) actions.push_back({kReviewMeans});
  if (overlap == Overlap::kFull) return actions;
  for (int stage = 0; stage < stages; ++stage) actions.push_back({kUpdate, stage});
  return actions;
}

}  // namespace gradsync
