#include "cli/own_rank.h"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "cli/job_command.h"
#include "core/mutex.h"
#include "worker/rank.h"

namespace gradsync {
namespace {

class OwnRankLauncher : public Launcher {
 public:
  OwnRankLauncher(int workers, WorkloadFactory make_workload, LastWords last_words)
      : workers_(workers),
        make_workload_(std::move(make_workload)),
        last_words_(std::move(last_words)) {}

  int Capacity(int /*threads*/) const override { return workers_; }

  absl::Status Check(const v1::Job& /*job*/) const override { return absl::OkStatus(); }

  absl::StatusOr<Outcome> Run(const v1::Assignment& assignment,
                              const ProgressCallback& on_progress) override {
    Outcome outcome;
    RankHooks hooks;
    hooks.on_report = [&](const v1::Report& report) {
      if (report.has_result()) return outcome.ranks.push_back(report.result());
      const MutexLock lock(output_);
      on_progress(report.progress());
    };
    hooks.on_failure = [&](const absl::Status& failure) {
      const MutexLock lock(output_);
      last_words_(assignment, failure);
      _exit(kExitFailed);
    };
    if (const absl::Status status = RunRank(assignment, make_workload_, hooks); !status.ok()) {
      hooks.on_failure(status);
    }

    std::ranges::sort(outcome.ranks, {}, &v1::RankResult::rank);
    std::set<std::string_view> hosts;
    for (const v1::RankResult& rank : outcome.ranks) hosts.insert(rank.host());
    outcome.hosts = outcome.worker_hosts = hosts.size();
    return outcome;
  }

 private:
  const int workers_;
  const WorkloadFactory make_workload_;
  const LastWords last_words_;
  Mutex output_;  // Never released after a failure, so that one thread reports it, once.
};

}  // namespace

std::unique_ptr<Launcher> MakeOwnRankLauncher(const Placement& placement,
                                              WorkloadFactory make_workload, LastWords last_words) {
  return std::make_unique<OwnRankLauncher>(placement.workers, std::move(make_workload),
                                           std::move(last_words));
}

}  // namespace gradsync
