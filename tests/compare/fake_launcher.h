#ifndef GRADSYNC_TESTS_COMPARE_FAKE_LAUNCHER_H_
#define GRADSYNC_TESTS_COMPARE_FAKE_LAUNCHER_H_

#include <functional>
#include <variant>
#include <vector>

#include "cluster/launcher.h"
#include "job/job.h"

namespace gradsync {

// What the launches of a FakeLauncher do, and which were made.
struct Script {
  int cores = 2;
  // The time of a push-pull, or of a step. The first two steps take ten times as long.
  std::function<double(const Job&, int launch)> seconds = [](const Job&, int) { return 0.5; };
  // May change an outcome, or fail its launch.
  std::function<absl::Status(const Job&, int launch, Outcome&)> amend;
  std::vector<Job> launched;
};

class FakeLauncher : public Launcher {
 public:
  explicit FakeLauncher(Script& script) : script_(script) {}

  int Capacity(int threads) const override { return script_.cores / threads; }

  absl::Status Check(const Job& /*job*/) const override { return absl::OkStatus(); }

  absl::StatusOr<Outcome> Run(const Assignment& assignment,
                              const ReportCallback& /*on_report*/) override {
    const Job& job = assignment.job;
    const int launch = script_.launched.size();
    script_.launched.push_back(job);
    Outcome outcome;
    for (int rank = 0; rank < job.workers; ++rank) {
      outcome.ranks.push_back(MakeRank(job, rank, script_.seconds(job, launch)));
    }
    absl::Status status = script_.amend ? script_.amend(job, launch, outcome) : absl::OkStatus();
    if (!status.ok()) return status;
    return outcome;
  }

 private:
  v1::RankResult MakeRank(const Job& job, int rank, double seconds) const {
    v1::RankResult result;
    result.set_rank(rank);
    result.set_host("here");
    result.set_host_cores(script_.cores);
    result.set_peak_rss_bytes(1000 + rank);
    result.set_framework("Fake 1.0");
    result.set_weight_digest("same");
    result.set_bytes_sent_per_step(5'000'000'000);
    for (int step = 0; step < job.steps.value_or(0); ++step) {
      result.add_step_seconds(step < 2 ? 10 * seconds : seconds);
      result.add_exposed_comm_seconds(step < 2 ? seconds : seconds / 10);
      result.add_losses(1.0 / (step + 1));
    }
    const Bench* bench = std::get_if<Bench>(&job.workload);
    if (bench == nullptr) return result;
    for (int64_t bytes : bench->sizes) {
      v1::SizeResult& size = *result.add_sizes();
      size.set_bytes(bytes);
      size.set_algorithm(ModeOf(job) == Mode::kPs ? "ps" : "ring");
      for (int i = 0; i < 3; ++i) size.add_seconds(seconds);
    }
    return result;
  }

  Script& script_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_COMPARE_FAKE_LAUNCHER_H_
