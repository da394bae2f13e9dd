#include "worker/rank.h"

#include <functional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "base/status_macros.h"
#include "runtime/join.h"
#include "runtime/rank_placement.h"
#include "runtime/rank_reporter.h"
#include "worker/replay_trainer.h"
#include "worker/tasks.h"

namespace gradsync {
namespace {

absl::StatusOr<v1::RankResult> MakeTrainerAndTrain(const TaskContext& context,
                                                   const TrainerFactory& make_trainer) {
  const int rank = context.store.rank();
  std::vector<double> alone;
  // A job that serves metrics needs a baseline to compute their scaling efficiency from.
  const bool serves_metrics =
      context.task == Task::kTrain && !context.job.output.metrics_listen.empty();
  if (rank == 0 && serves_metrics && !context.job.baseline) {
    ASSIGN_OR_RETURN(alone, TimeStepsAlone(context.job, make_trainer, context.progress));
    context.heartbeat.Note([&](v1::RankResult& recent) {
      recent.mutable_baseline_step_seconds()->Assign(alone.begin(), alone.end());
    });
  }
  // An empty Init is a barrier through the coordinator. The other ranks sleep in it, so that they
  // take no CPU from the baseline.
  RETURN_IF_ERROR(context.store.Init({}));
  ASSIGN_OR_RETURN(const auto trainer, make_trainer(context.job, rank));
  ASSIGN_OR_RETURN(v1::RankResult result, Train(context, *trainer));
  result.mutable_baseline_step_seconds()->Assign(alone.begin(), alone.end());
  return result;
}

// How a worker runs each kind of workload.
absl::StatusOr<v1::RankResult> RunWorkload(const TaskContext& context,
                                           const TrainerFactory& make_trainer) {
  return std::visit(
      absl::Overload{
          [&](const ImageModel&) { return MakeTrainerAndTrain(context, make_trainer); },
          [&](const GraphModel&) { return MakeTrainerAndTrain(context, make_trainer); },
          [&](const Replay& replay) {
            return MakeTrainerAndTrain(context, std::bind_front(MakeReplayTrainer, replay));
          },
          [&](const Bench& bench) { return RunBench(context, bench); },
          [](const UserProgram&) -> absl::StatusOr<v1::RankResult> {
            return absl::InternalError("a user's program runs in place of gradsync's worker");
          }},
      context.job.workload);
}

}  // namespace

absl::StatusOr<Ending> RunRank(const Assignment& assignment, const TrainerFactory& make_trainer,
                               const RankHooks& hooks) {
  const Job& job = assignment.job;
  Options options = OptionsOf(job);
  if (job.device == Device::kCuda) {
    ASSIGN_OR_RETURN(const std::optional<RankPlacement> placement, DetectRankPlacement());
    ASSIGN_OR_RETURN(options.gpu, GpuOf(placement ? placement->rank : 0, InLab(job.placement)));
  }
  ASSIGN_OR_RETURN(Joined joined,
                   JoinJob(options, {hooks.on_report, hooks.on_failure, ShrinkOf(job.placement),
                                     MaySpin(job), TraitsOf(job.workload).exchanges_boundary}));
  RankReporter reporter(joined, hooks.on_heartbeat);
  const auto wants_to_stop = [&] {
    return (hooks.wants_to_stop && hooks.wants_to_stop()) || joined.member->PollStop();
  };
  absl::StatusOr<v1::RankResult> result =
      RunWorkload({assignment.task, job, *joined.store, joined.machine_cpus,
                   std::bind_front(&RankReporter::SendProgress, &reporter), reporter.heartbeat(),
                   wants_to_stop},
                  make_trainer);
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
