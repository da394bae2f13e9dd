#include "cli/own_rank.h"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "cli/system.h"
#include "control/stop_signals.h"
#include "core/gpu/gpu.h"
#include "core/mutex.h"
#include "core/status_macros.h"
#include "worker/rank.h"

namespace gradsync {
namespace {

class OwnRankLauncher : public Launcher {
 public:
  OwnRankLauncher(const Placement& placement, WorkloadFactory make_workload, LastWords last_words)
      : placement_(placement),
        make_workload_(std::move(make_workload)),
        last_words_(std::move(last_words)) {}

  int Capacity(int /*threads*/) const override { return placement_.workers; }

  // A scheduler may show each rank only its own GPU, which looks like too few.
  absl::StatusOr<int> GpuCapacity() const override {
    ASSIGN_OR_RETURN(const int gpus, CountGpus());
    return gpus >= placement_.local_workers ? placement_.workers : gpus;
  }

  absl::Status Check(const v1::Job& /*job*/) const override { return absl::OkStatus(); }

  absl::StatusOr<Outcome> Run(const v1::Assignment& assignment,
                              const NewsCallback& on_news) override {
    Outcome outcome;
    RankHooks hooks;
    hooks.on_report = [&](const v1::Report& report) {
      if (report.has_result()) return outcome.ranks.push_back(report.result());
      if (report.has_pulse()) return on_news(report);
      const MutexLock lock(output_);
      on_news(report);
    };
    // Rank 0 hears its own with everyone's.
    hooks.on_pulse = [&](const v1::Pulse& pulse) {
      v1::Report report;
      *report.mutable_pulse() = pulse;
      if (placement_.rank != 0) on_news(report);
    };
    hooks.on_failure = [&](const absl::Status& failure) {
      const MutexLock lock(output_);
      last_words_(assignment, failure);
      _exit(absl::IsCancelled(failure) ? kExitStopped : kExitFailed);
    };
    // Until the first step there is nothing to save, and a signal ends the process.
    hooks.wants_to_stop = [caught = false]() mutable {
      if (!std::exchange(caught, true)) CancelJobsOnSignal();
      return !CheckNoStopSignal().ok();
    };
    const absl::StatusOr<Ending> ending = RunRank(assignment, make_workload_, hooks);
    if (!ending.ok()) hooks.on_failure(ending.status());
    outcome.stopped = *ending == Ending::kStopped;

    std::ranges::sort(outcome.ranks, {}, &v1::RankResult::rank);
    std::set<std::string_view> hosts;
    for (const v1::RankResult& rank : outcome.ranks) hosts.insert(rank.host());
    outcome.hosts = outcome.worker_hosts = hosts.size();
    return outcome;
  }

 private:
  const Placement placement_;
  const WorkloadFactory make_workload_;
  const LastWords last_words_;
  Mutex output_;  // Never released after a failure, so that one thread reports it, once.
};

}  // namespace

std::unique_ptr<Launcher> MakeOwnRankLauncher(const Placement& placement,
                                              WorkloadFactory make_workload, LastWords last_words) {
  return std::make_unique<OwnRankLauncher>(placement, std::move(make_workload),
                                           std::move(last_words));
}

}  // namespace gradsync
