#include "worker/rank.h"

#include <utility>

#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "runtime/join.h"
#include "runtime/placement.h"
#include "runtime/rank_reporter.h"
#include "worker/baseline.h"
#include "worker/replay.h"
#include "worker/tasks.h"

namespace gradsync {
namespace {

absl::StatusOr<v1::RankResult> Work(const v1::Assignment& assignment,
                                    const WorkloadFactory& make_workload, const RankHooks& hooks,
                                    Joined& joined, RankReporter& reporter) {
  const v1::Job& job = assignment.job();
  PulseLog& pulse = reporter.pulse();
  const ProgressSink send_progress = std::bind_front(&RankReporter::SendProgress, &reporter);
  const auto wants_to_stop = [&] {
    return (hooks.wants_to_stop && hooks.wants_to_stop()) || joined.member->PollStop();
  };
  const TaskContext context{assignment,    *joined.store, joined.machine_cpus,
                            send_progress, pulse,         wants_to_stop};
  if (assignment.task() == v1::Assignment::TASK_BENCH) return Bench(context);
  const int rank = joined.store->rank();
  const WorkloadFactory make = NeedsModels(assignment) ? make_workload : MakeReplayWorkload;
  std::vector<double> alone;
  if (rank == 0 && WantsBaseline(assignment)) {
    ASSIGN_OR_RETURN(alone, TimeStepsAlone(job, make, send_progress));
    pulse.Note([&](v1::RankResult& news) {
      news.mutable_baseline_step_seconds()->Assign(alone.begin(), alone.end());
    });
  }
  // The others sleep here meanwhile, so that they take no CPU from the baseline.
  RETURN_IF_ERROR(joined.store->Init({}));
  ASSIGN_OR_RETURN(const auto workload, make(job, rank));
  ASSIGN_OR_RETURN(v1::RankResult result, Train(context, *workload));
  result.mutable_baseline_step_seconds()->Assign(alone.begin(), alone.end());
  return result;
}

}  // namespace

bool NeedsModels(const v1::Assignment& assignment) {
  return assignment.task() != v1::Assignment::TASK_BENCH && assignment.job().profile().empty();
}

absl::StatusOr<Ending> RunRank(const v1::Assignment& assignment,
                               const WorkloadFactory& make_workload, const RankHooks& hooks) {
  const v1::Job& job = assignment.job();
  Options options = OptionsOf(job);
  if (job.device() == "cuda") {
    ASSIGN_OR_RETURN(const std::optional<Placement> placement, DetectPlacement());
    ASSIGN_OR_RETURN(options.gpu, GpuOf(job, placement ? placement->rank : 0));
  }
  ASSIGN_OR_RETURN(Joined joined, JoinJob(options, {hooks.on_report, hooks.on_failure,
                                                    ShrinkOf(job), MaySpin(job), IsGraph(job)}));
  RankReporter reporter(joined, hooks.on_pulse);
  absl::StatusOr<v1::RankResult> result = Work(assignment, make_workload, hooks, joined, reporter);
  const Ending ending = result.ok() && result->stopped() ? Ending::kStopped : Ending::kFinished;
  if (result.ok()) {
    reporter.SendResult(*std::move(result));
  } else {
    joined.store->Fail(result.status());
  }
  RETURN_IF_ERROR(joined.store->Leave());
  return ending;
}

}  // namespace gradsync
