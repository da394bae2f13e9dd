#include "cluster/own_rank_launcher.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/str_format.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "base/stop_signals.h"
#include "core/gpu/gpu.h"
#include "job/workload.h"
#include "worker/rank.h"

namespace gradsync {
namespace {

class OwnRankLauncher final : public Launcher {
 public:
  OwnRankLauncher(const RankPlacement& placement, TrainerFactory make_trainer,
                  ExitOnFailure exit_on_failure)
      : placement_(placement),
        make_trainer_(std::move(make_trainer)),
        exit_on_failure_(std::move(exit_on_failure)) {}

  int Capacity(int /*threads*/) const override { return placement_.workers; }

  // A scheduler may show each rank only its own GPU, which looks like too few.
  absl::StatusOr<int> GpuCapacity() const override {
    ASSIGN_OR_RETURN(const int gpus, CountGpus());
    return gpus >= placement_.local_workers ? placement_.workers : gpus;
  }

  absl::Status Check(const Job& /*job*/) const override { return absl::OkStatus(); }

  absl::StatusOr<Outcome> Run(const Assignment& assignment,
                              const ReportCallback& on_report) override {
    Outcome outcome;
    RankHooks hooks;
    hooks.on_report = [&](const v1::Report& report) {
      if (report.has_result()) return outcome.ranks.push_back(report.result());
      if (report.has_heartbeat()) return on_report(report);
      const MutexLock lock(output_);
      on_report(report);
    };
    // Rank 0 gets its own heartbeats through on_report, with those of all other ranks.
    hooks.on_heartbeat = [&](const v1::Heartbeat& heartbeat) {
      v1::Report report;
      *report.mutable_heartbeat() = heartbeat;
      if (placement_.rank != 0) on_report(report);
    };
    hooks.on_failure = [&](const absl::Status& failure) {
      const MutexLock lock(output_);
      exit_on_failure_(assignment, failure);
    };
    // Until the first step there is nothing to save, so a signal may simply end the process.
    hooks.wants_to_stop = [catches_signals = false]() mutable {
      if (!std::exchange(catches_signals, true)) CancelJobsOnSignal();
      return !CheckNoStopSignal().ok();
    };
    const absl::StatusOr<Ending> ending = RunRank(assignment, make_trainer_, hooks);
    if (!ending.ok()) hooks.on_failure(ending.status());
    outcome.stopped = *ending == Ending::kStopped;

    std::ranges::sort(outcome.ranks, {}, &v1::RankResult::rank);
    std::set<std::string_view> hosts;
    for (const v1::RankResult& rank : outcome.ranks) hosts.insert(rank.host());
    outcome.hosts = outcome.worker_hosts = hosts.size();
    return outcome;
  }

 private:
  const RankPlacement placement_;
  const TrainerFactory make_trainer_;
  const ExitOnFailure exit_on_failure_;
  Mutex output_;  // Never released after a failure, so that one thread reports it, once.
};

}  // namespace

absl::Status CheckRequestOfOwnRank(const Request& request, const RankPlacement& placement) {
  const Job& job = request.sweep.base;
  if (request.command->command == kCompare) {
    return InvalidArgument(
        "compare starts its own processes for each configuration, but this one is a rank of "
        "mpirun, srun, or RANK and WORLD_SIZE; run it on its own, with --hostfile for other hosts");
  }
  if (TraitsOf(job.workload).has_own_loop) {
    return InvalidArgument(
        "this process is a rank of mpirun, srun, or RANK and WORLD_SIZE; have that launcher start "
        "the program itself, without gradsync train");
  }
  if (!std::holds_alternative<ThisMachine>(job.placement)) {
    return InvalidArgument(
        HostfileOf(job.placement).empty() ? "--link" : "--hostfile",
        " has no meaning for a rank that a launcher has already placed; leave it out");
  }
  if (job.output.max_restarts > 0) {
    return InvalidArgument(
        "--max-restarts needs gradsync to start the ranks; have their launcher start them again, "
        "with --resume");
  }
  for (const int workers : request.sweep.workers) {
    if (workers == placement.workers) continue;
    return InvalidArgument(absl::StrFormat(
        "--workers is %d, but the launcher started %d; leave it out, or use --workers %d", workers,
        placement.workers, placement.workers));
  }
  return absl::OkStatus();
}

absl::Status CheckPlanOfOwnRank(const Plan& plan, const RankPlacement& placement) {
  if (plan.jobs.size() > 1 || plan.repeats > 1) {
    return InvalidArgument(
        "a rank that a launcher started runs one configuration once; give one --mode, no other "
        "list than --sizes, and no --repeats");
  }
  const Job& job = plan.jobs[0];
  const bool has_coordinator = !job.communication.coordinator.empty();
  if (DedicatedServers(job) > 0 && !has_coordinator) {
    return InvalidArgument(
        "dedicated servers need --coordinator HOST:PORT, an address of rank 0; start each with "
        "'gradsync server' and the same flag");
  }
  if (placement.has_mpi || placement.workers == 1) return absl::OkStatus();
  if (AlgorithmOf(job) == Algorithm::kMpi) {
    return InvalidArgument(
        "--algorithm mpi needs ranks that MPI connects: install Open MPI 4 or 5 and start them "
        "with its mpirun or srun --mpi=pmix, or use another algorithm");
  }
  if (has_coordinator) return absl::OkStatus();
  return InvalidArgument(
      "ranks that MPI does not connect need --coordinator HOST:PORT, an address of rank 0; or "
      "start them with mpirun or srun --mpi=pmix; the MPI must be Open MPI 4 or 5");
}

std::unique_ptr<Launcher> MakeOwnRankLauncher(const RankPlacement& placement,
                                              TrainerFactory make_trainer,
                                              ExitOnFailure exit_on_failure) {
  return std::make_unique<OwnRankLauncher>(placement, std::move(make_trainer),
                                           std::move(exit_on_failure));
}

}  // namespace gradsync
