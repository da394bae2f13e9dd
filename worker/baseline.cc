#include <algorithm>
#include <memory>
#include <string>
#include <variant>

#include "base/clock.h"
#include "base/status_macros.h"
#include "core/engine.h"
#include "job/job.h"
#include "runtime/warm_up.h"
#include "worker/step_loop.h"
#include "worker/tasks.h"

namespace gradsync {
namespace {

constexpr double kTimedSeconds = 3;
constexpr double kFewestTimedSteps = 4;
constexpr double kMostTimedSteps = 2000;

// The control plane of a job with one rank.
class NoPeers final : public ControlPlane {
 public:
  void SetListener(Listener*) override {}
  absl::Status Agree(const std::vector<std::string>&) override { return absl::OkStatus(); }
  void Fail(const absl::Status&) override {}
  void FailUnlessPeerDied(const absl::Status&) override {}
  absl::Status PrepareToLeave(int64_t) override { return absl::OkStatus(); }
  absl::Status Leave(int64_t) override { return absl::OkStatus(); }
};

}  // namespace

absl::StatusOr<std::vector<double>> TimeStepsAlone(Job job, const TrainerFactory& make_trainer,
                                                   const ProgressSink& report) {
  const int64_t warm_up = WarmUpSteps(kMostTimedSteps);
  job.workers = 1;
  if (Ps* ps = std::get_if<Ps>(&job.communication.mode)) ps->staleness.reset();
  job.straggler.reset();
  job.jitter.reset();
  job.steps = warm_up + kMostTimedSteps;
  const Training* training = TrainingOf(job.workload);
  const double learning_rate = training != nullptr ? training->lr : 0;
  ASSIGN_OR_RETURN(const auto trainer, make_trainer(job, /*rank=*/0));
  Engine store(/*rank=*/0, /*workers=*/1, std::make_unique<SoloBackend>(),
               std::make_shared<NoPeers>(), [&] { return trainer->gpu()->index(); });
  ASSIGN_OR_RETURN(const auto loop, StepLoop::Create(*trainer, store, StepOptionsOf(job)));
  StepLoop::Timing timing;
  for (int64_t step = 0; step < warm_up; ++step) {
    ASSIGN_OR_RETURN(timing, loop->Step(learning_rate));
  }
  const int64_t steps =
      std::clamp(kTimedSeconds / timing.seconds, kFewestTimedSteps, kMostTimedSteps);
  std::vector<double> seconds;
  for (const absl::Time start = Now(); std::ssize(seconds) < steps;) {
    ASSIGN_OR_RETURN(timing, loop->Step(learning_rate));
    seconds.push_back(timing.seconds);
    report(ProgressOf(v1::Progress::PHASE_BASELINE, std::ssize(seconds), steps, start));
  }
  return seconds;
}

}  // namespace gradsync
