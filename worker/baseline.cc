#include "worker/baseline.h"

#include <algorithm>
#include <memory>
#include <string>

#include "core/clock.h"
#include "core/engine.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/step_loop.h"

namespace gradsync {
namespace {

constexpr double kTimedSeconds = 3;
constexpr double kFewestTimedSteps = 4;
constexpr double kMostTimedSteps = 2000;

// A job with nobody to tell or to wait for.
class NoPeers final : public JobLink {
 public:
  void SetListener(Listener*) override {}
  absl::Status Agree(const std::vector<std::string>&) override { return absl::OkStatus(); }
  void Fail(const absl::Status&) override {}
  void Suspect(const absl::Status&) override {}
  absl::Status PrepareToLeave(int64_t) override { return absl::OkStatus(); }
  absl::Status Leave(int64_t) override { return absl::OkStatus(); }
};

}  // namespace

bool WantsBaseline(const v1::Assignment& assignment) {
  const v1::Job& job = assignment.job();
  return assignment.task() == v1::Assignment::TASK_TRAIN && job.has_metrics_listen() &&
         !job.has_baseline();
}

absl::StatusOr<std::vector<double>> TimeStepsAlone(v1::Job job,
                                                   const WorkloadFactory& make_workload,
                                                   const ProgressSink& report) {
  const int64_t warm_up = WarmUpSteps(kMostTimedSteps);
  job.set_workers(1);
  job.clear_staleness();
  job.clear_straggler();
  job.clear_jitter();
  job.set_steps(warm_up + kMostTimedSteps);
  if (job.has_global_batch_size()) job.set_batch_size(job.global_batch_size() / PassesOf(job));
  ASSIGN_OR_RETURN(const auto workload, make_workload(job, /*rank=*/0));
  Engine store(/*rank=*/0, /*workers=*/1, std::make_unique<SoloBackend>(),
               std::make_shared<NoPeers>(), [&] { return workload->gpu()->index(); });
  ASSIGN_OR_RETURN(const auto loop, StepLoop::Create(*workload, store, StepOptionsOf(job)));
  StepLoop::Timing timing;
  for (int64_t step = 0; step < warm_up; ++step) {
    ASSIGN_OR_RETURN(timing, loop->Step(job.lr()));
  }
  const int64_t steps =
      std::clamp(kTimedSeconds / timing.seconds, kFewestTimedSteps, kMostTimedSteps);
  std::vector<double> seconds;
  for (const absl::Time start = Now(); std::ssize(seconds) < steps;) {
    ASSIGN_OR_RETURN(timing, loop->Step(job.lr()));
    seconds.push_back(timing.seconds);
    report(ProgressOf(v1::Progress::PHASE_BASELINE, std::ssize(seconds), steps, start));
  }
  return seconds;
}

}  // namespace gradsync
