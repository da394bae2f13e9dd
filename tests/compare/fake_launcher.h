#ifndef GRADSYNC_TESTS_COMPARE_FAKE_LAUNCHER_H_
#define GRADSYNC_TESTS_COMPARE_FAKE_LAUNCHER_H_

#include <functional>
#include <vector>

#include "cluster/launcher.h"

namespace gradsync {

// What the launches of a FakeLauncher do, and which were made.
struct Script {
  int cores = 2;
  // Of each step after the first two, which take ten times as long; or of a push-pull.
  std::function<double(const v1::Job&, int launch)> seconds = [](const v1::Job&, int) {
    return 0.5;
  };
  // May change an outcome, or fail its launch.
  std::function<absl::Status(const v1::Job&, int launch, Outcome&)> amend;
  std::vector<v1::Job> launched;
};

class FakeLauncher : public Launcher {
 public:
  explicit FakeLauncher(Script& script) : script_(script) {}

  int Capacity(int threads) const override { return script_.cores / threads; }

  absl::Status Check(const v1::Job& /*job*/) const override { return absl::OkStatus(); }

  absl::StatusOr<Outcome> Run(const v1::Assignment& assignment,
                              const NewsCallback& /*on_news*/) override {
    const v1::Job& job = assignment.job();
    const int launch = script_.launched.size();
    script_.launched.push_back(job);
    Outcome outcome;
    for (int rank = 0; rank < job.workers(); ++rank) {
      outcome.ranks.push_back(MakeRank(job, rank, script_.seconds(job, launch)));
    }
    absl::Status status = script_.amend ? script_.amend(job, launch, outcome) : absl::OkStatus();
    if (!status.ok()) return status;
    return outcome;
  }

 private:
  v1::RankResult MakeRank(const v1::Job& job, int rank, double seconds) const {
    v1::RankResult result;
    result.set_rank(rank);
    result.set_host("here");
    result.set_host_cores(script_.cores);
    result.set_peak_rss_bytes(1000 + rank);
    result.set_framework("Fake 1.0");
    result.set_weight_digest("same");
    result.set_bytes_sent_per_step(5'000'000'000);
    for (int step = 0; step < job.steps(); ++step) {
      result.add_step_seconds(step < 2 ? 10 * seconds : seconds);
      result.add_exposed_comm_seconds(step < 2 ? seconds : seconds / 10);
      result.add_losses(1.0 / (step + 1));
    }
    for (int64_t bytes : job.sizes()) {
      v1::SizeResult& size = *result.add_sizes();
      size.set_bytes(bytes);
      size.set_algorithm(job.mode() == "ps" ? "ps" : "ring");
      for (int i = 0; i < 3; ++i) size.add_seconds(seconds);
    }
    return result;
  }

  Script& script_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_COMPARE_FAKE_LAUNCHER_H_
