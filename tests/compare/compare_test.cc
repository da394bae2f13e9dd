#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "compare/journal.h"
#include "compare/result_file.h"
#include "compare/run_sweep.h"
#include "compare/statistics.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "job/plan.h"
#include "job/stored_job.h"
#include "tests/compare/fake_launcher.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

const Resources kTwoCores = {2, int64_t{64} << 30, 1000};

bool IsPs(const Job& job) { return ModeOf(job) == Mode::kPs; }
bool IsAsync(const Job& job) { return StalenessOf(job).kind == Staleness::Kind::kAsync; }

TEST(Statistics, MatchesKnownValues) {
  EXPECT_EQ(Median({5, 1, 3}), 3);
  EXPECT_EQ(Median({4, 1, 3, 2}), 2.5);
  EXPECT_NEAR(StudentT95(3), 3.182, 0.001);
  EXPECT_NEAR(StudentT95(10), 2.228, 0.003);
  EXPECT_NEAR(StudentT95(100), 1.984, 0.003);
}

TEST(Statistics, PairingCancelsDrift) {
  const Ratio ratio = Speedup({{1}, {2}, {4}}, {{2}, {4}, {8}});
  EXPECT_NEAR(ratio.low, 2, 1e-9);
  EXPECT_NEAR(ratio.high, 2, 1e-9);
  EXPECT_FALSE(Speedup({{1}}, {{2}}).has_interval);
}

TEST(Statistics, IntervalsCoverTheTruth) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::lognormal_distribution<double> noise(0, 0.1);
  const auto sample = [&](int rounds, double seconds) {
    Rounds result(rounds, std::vector<double>(8));
    for (std::vector<double>& steps : result) {
      for (double& step : steps) step = seconds * noise(random);
    }
    return result;
  };
  for (int rounds : {1, 2, 4}) {
    int covered = 0;
    for (int trial = 0; trial < 1000; ++trial) {
      const Ratio ratio = Speedup(sample(rounds, 2), sample(rounds, 3));
      covered += ratio.low <= 1.5 && 1.5 <= ratio.high ? 1 : 0;
    }
    EXPECT_NEAR(covered, 955, 30) << rounds << " rounds";
  }
}

// The fake's steps are mostly compute, where a lead counts only if communication took the CPU.
absl::Status ShareCpus(const Job&, int, Outcome& outcome) {
  for (v1::RankResult& rank : outcome.ranks) {
    rank.mutable_thread_times()->set_main_queued_seconds(0.2);
    rank.mutable_thread_times()->set_others_running_seconds(0.2);
  }
  return absl::OkStatus();
}

class SweepTest : public ::testing::Test, public SweepObserver {
 protected:
  v1::Result Launch(Task task = Task::kMeasure) {
    script.launched.clear();
    FakeLauncher launcher(script);
    return RunSweep(MakePlan(task, sweep, kTwoCores).value(), {}, launcher, {this});
  }

  v1::Result LaunchPsOnce(Task task) {
    sweep.mode = {Mode::kPs};
    sweep.base.repeats = 1;
    return Launch(task);
  }

  // Allreduce and the baseline step in 1 s.
  v1::Verdict VerdictWithPsAt(const std::vector<double>& seconds_by_round) {
    script.amend = ShareCpus;
    script.seconds = [=](const Job& job, int launch) {
      return IsPs(job) ? seconds_by_round[launch / 3] : 1;
    };
    return Launch().verdicts(0);
  }

  void OnLaunch(const Trial&, int, int) override {}
  void OnProgress(const v1::Progress&) override {}
  void OnLaunchEnd(const absl::Status&, const v1::Result&) override {}

  Script script;
  Sweep sweep = {.base = {.workload = ImageModel{.model = "vgg16-cifar",
                                                 .training = {.data = "synthetic"},
                                                 .batch_size = 10},
                          .steps = 6,
                          .repeats = 3},
                 .mode = {Mode::kPs, Mode::kAllreduce},
                 .servers = {0},
                 .algorithm = {Algorithm::kAuto},
                 .overlap = {Overlap::kFull}};
};

TEST_F(SweepTest, MeasuresEfficiencyWithoutWarmUp) {
  script.seconds = [](const Job& job, int) { return job.workers == 1 ? 0.4 : 0.5; };
  const v1::Result result = Launch();
  ASSERT_EQ(result.runs_size(), 2);
  EXPECT_EQ(result.environment().framework(), "Fake 1.0");
  const v1::Run& run = result.runs(0);
  EXPECT_NEAR(run.step_seconds(), 0.5, 1e-9);
  EXPECT_NEAR(run.exposed_comm_seconds(), 0.05, 1e-9);
  EXPECT_NEAR(run.samples_per_second(), 40, 1e-9);
  EXPECT_NEAR(run.baseline_samples_per_second(), 25, 1e-9);
  EXPECT_NEAR(run.efficiency(), 0.8, 1e-9);
  EXPECT_EQ(run.worker_peak_rss_bytes(), 1001);
}

TEST_F(SweepTest, RanksAStaleRunByTimeToAccuracyOrNotAtAll) {
  sweep.staleness = {{Staleness::Kind::kBounded, 0}, {Staleness::Kind::kAsync}};
  script.seconds = [](const Job& job, int) { return IsAsync(job) ? 0.5 : 1; };
  const v1::Result by_speed = Launch();
  EXPECT_THAT(by_speed.left_out(), ElementsAre(HasSubstr("allreduce cannot be stale")));
  EXPECT_EQ(by_speed.verdicts(0).fastest(), "tie");
  EXPECT_THAT(by_speed.verdicts(0).runs(), ElementsAre("ps-2w-stale-0", "allreduce-2w"));
  EXPECT_THAT(by_speed.verdicts(0).reason(), HasSubstr("are not ranked by speed"));

  // The synchronous runs reach the target after 100 steps.
  const auto to_accuracy = [&](int async_steps, int eval_every) {
    script.amend = [=](const Job& job, int launch, Outcome& outcome) {
      if (!TargetAccuracyOf(job.workload)) return absl::OkStatus();
      const bool async = IsAsync(job);
      for (v1::RankResult& rank : outcome.ranks) {
        const std::vector<double> steps(async ? async_steps : 100, async       ? 0.5
                                                                   : IsPs(job) ? 1.1
                                                                               : 1);
        rank.mutable_step_seconds()->Assign(steps.begin(), steps.end());
        rank.set_reached_target(std::ssize(steps) < job.steps);
      }
      return ShareCpus(job, launch, outcome);
    };
    sweep.base.steps = 400;
    TrainingOf(sweep.base.workload)->target_accuracy = 0.8;
    TrainingOf(sweep.base.workload)->eval_every = eval_every;
    return Launch();
  };
  const v1::Result quick = to_accuracy(150, 10);
  EXPECT_NEAR(quick.runs(1).seconds_to_accuracy(), 75, 1e-9);
  EXPECT_EQ(quick.verdicts(0).fastest(), "ps");
  EXPECT_EQ(JobOf(quick.baseline()).steps, 20);
  EXPECT_EQ(to_accuracy(150, 50).verdicts(0).fastest(), "undecided");
  EXPECT_EQ(to_accuracy(300, 10).verdicts(0).fastest(), "allreduce");
  EXPECT_THAT(to_accuracy(400, 10).verdicts(0).reason(),
              HasSubstr("PS (colocated, async) not within 400 steps"));
}

TEST_F(SweepTest, KeepsHalfOfAShortSeries) {
  const auto step_seconds_of = [&](int steps) {
    sweep.base.steps = steps;
    return Launch().runs(0).step_seconds();
  };
  EXPECT_NEAR(step_seconds_of(1), 5, 1e-9);
  EXPECT_NEAR(step_seconds_of(3), (5 + 0.5) / 2, 1e-9);
  EXPECT_NEAR(step_seconds_of(4), 0.5, 1e-9);
}

TEST_F(SweepTest, DecidesOnlyWhatTheTimingsShow) {
  const v1::Verdict clear = VerdictWithPsAt({1.2, 1.2, 1.2});
  EXPECT_EQ(clear.fastest(), "allreduce");
  EXPECT_NEAR(clear.margin(), 0.2, 1e-9);
  EXPECT_THAT(clear.runs(), ElementsAre("ps-2w", "allreduce-2w"));
  EXPECT_THAT(clear.reason(), HasSubstr("tells nothing about a network"));
  EXPECT_EQ(VerdictWithPsAt({0.96, 0.962, 0.96}).fastest(), "ps");
  EXPECT_EQ(VerdictWithPsAt({0.9, 0.91, 0.9}).fastest(), "undecided") << "it beats the baseline";
  EXPECT_EQ(VerdictWithPsAt({1.01, 1.015, 1.01}).fastest(), "tie");
  EXPECT_EQ(VerdictWithPsAt({0.8, 1.0, 1.25}).fastest(), "undecided");
  EXPECT_EQ(VerdictWithPsAt({0.9, 1.2, 1.5}).fastest(), "undecided");
  sweep.mode = {Mode::kPs};
  EXPECT_EQ(Launch().verdicts(0).fastest(), "undecided");
}

TEST_F(SweepTest, DistortedFiguresDecideNothing) {
  script.cores = 1;
  const v1::Verdict verdict = VerdictWithPsAt({2, 2, 2});
  EXPECT_EQ(verdict.fastest(), "undecided");
  EXPECT_EQ(verdict.cheapest(), "undecided");
  EXPECT_THAT(verdict.reason(), HasSubstr("2 compute threads shared 1 core"));
}

TEST_F(SweepTest, CountsServerHostsInTheCost) {
  script.amend = [](const Job& job, int, Outcome& outcome) {
    outcome.worker_hosts = job.workers;
    outcome.hosts = job.workers + DedicatedServers(job);
    return absl::OkStatus();
  };
  sweep.servers = {2};
  const v1::Result result = Launch();
  EXPECT_NEAR(result.runs(0).efficiency_per_machine(), 0.5, 1e-9);
  EXPECT_EQ(result.verdicts(0).fastest(), "tie");
  EXPECT_EQ(result.verdicts(0).cheapest(), "allreduce");
  EXPECT_THAT(result.verdicts(0).reason(), Not(HasSubstr("loopback")));
}

TEST_F(SweepTest, AFailedConfigurationIsDroppedAndTheOthersGoOn) {
  script.amend = [](const Job& job, int, Outcome&) {
    return IsPs(job) ? absl::AbortedError("rank 1 died") : absl::OkStatus();
  };
  const v1::Result result = Launch();
  EXPECT_EQ(script.launched.size(), 7);
  EXPECT_EQ(result.status(), "failed");
  EXPECT_EQ(result.runs(0).error(), "rank 1 died");
  EXPECT_EQ(result.runs(1).repeats(), 3);
  EXPECT_EQ(result.verdicts(0).fastest(), "undecided");
}

TEST_F(SweepTest, AFailedBaselineCostsOnlyTheEfficiency) {
  script.amend = [](const Job& job, int, Outcome& outcome) {
    if (job.workers == 1) outcome.ranks.clear();
    return absl::OkStatus();
  };
  const v1::Result result = Launch();
  EXPECT_EQ(result.status(), "failed");
  EXPECT_EQ(result.runs(0).efficiency(), 0);
  EXPECT_EQ(result.verdicts(0).fastest(), "tie");
}

TEST_F(SweepTest, TrainingChecksTheRanksWeights) {
  script.amend = [](const Job&, int, Outcome& outcome) {
    outcome.ranks[1].set_weight_digest("other");
    return absl::OkStatus();
  };
  const v1::Run run = LaunchPsOnce(Task::kTrain).runs(0);
  EXPECT_THAT(run.error(), HasSubstr("different weights"));
}

TEST_F(SweepTest, TheRankThatOthersWaitForIsTheStraggler) {
  script.cores = 4;
  sweep.workers = {3};
  sweep.base.steps = 12;
  EXPECT_EQ(LaunchPsOnce(Task::kTrain).runs(0).warnings_size(), 0);
  script.amend = [](const Job&, int, Outcome& outcome) {
    for (const int rank : {0, 2})
      std::ranges::fill(*outcome.ranks[rank].mutable_exposed_comm_seconds(), 0.3);
    return absl::OkStatus();
  };
  const v1::Run run = LaunchPsOnce(Task::kTrain).runs(0);
  ASSERT_EQ(run.warnings_size(), 1);
  EXPECT_THAT(run.warnings(0).message(),
              HasSubstr("worker 1 on here computes for 450 ms a step and the others for 200 ms"));
}

TEST_F(SweepTest, TrainingRestartsWithResumeAsOftenAsAllowed) {
  script.amend = [](const Job&, int launch, Outcome&) {
    return launch < 2 ? absl::AbortedError("worker 1 died") : absl::OkStatus();
  };
  sweep.base.output.max_restarts = 1;
  EXPECT_EQ(LaunchPsOnce(Task::kTrain).status(), "failed");
  sweep.base.output.max_restarts = 5;
  const v1::Result result = LaunchPsOnce(Task::kTrain);
  EXPECT_EQ(result.status(), "ok");
  EXPECT_EQ(result.runs(0).warnings_size(), 2);
  ASSERT_EQ(script.launched.size(), 3);
  EXPECT_FALSE(script.launched[0].output.resume);
  EXPECT_TRUE(script.launched[2].output.resume);
}

TEST_F(SweepTest, BenchTimesTheSlowestRankAndFailsOnAWrongElement) {
  script.amend = [](const Job&, int, Outcome& outcome) {
    outcome.ranks[1].mutable_sizes(0)->set_seconds(0, 2);
    outcome.ranks[3].mutable_sizes(0)->set_seconds(1, 4);
    outcome.ranks[2].mutable_sizes(1)->set_wrong_elements(7);
    return absl::OkStatus();
  };
  sweep.workers = {4};
  sweep.base.workload = Bench{{4096, 1000}};
  const v1::Result result = LaunchPsOnce(Task::kBench);
  ASSERT_EQ(result.runs_size(), 2);
  EXPECT_EQ(result.runs(0).id(), "ps-4w-4KiB");
  EXPECT_EQ(result.runs(0).seconds(), 2);
  EXPECT_EQ(result.runs(0).algorithm_bytes_per_second(), 2048);
  EXPECT_EQ(result.runs(0).bus_bytes_per_second(), 3072);
  EXPECT_EQ(result.runs(1).wrong_elements(), 7);
  EXPECT_EQ(result.status(), "failed");
}

TEST_F(SweepTest, AStoredConfigIsCheckedWhenItIsRead) {
  const std::string folder = testing::TempDir() + "/damaged-config-" + std::to_string(getpid());
  v1::Result result = Launch();
  EXPECT_OK(CheckRunConfigs(result));
  result.mutable_runs(1)->mutable_config()->set_overlap("sideways");
  EXPECT_OK(SaveFile(ResultPath(folder), ToJson(result).value()));
  const auto names_the_cause = AllOf(HasSubstr("is damaged"), HasSubstr("overlap"));
  EXPECT_THAT(LoadResult("--measured", folder).status().message(),
              AllOf(names_the_cause, HasSubstr("allreduce-2w")));
  v1::Result loaded;
  EXPECT_THAT(LoadDocument(ResultPath(folder), loaded).status().message(), names_the_cause);

  v1::Launches journal;
  journal.set_format(1);
  *journal.add_launches()->mutable_job() = result.runs(1).config();
  EXPECT_OK(SaveFile(JournalPath(folder), ToJson(journal).value()));
  EXPECT_THAT(OpenJournal(folder, Plan(), {}, {}).status().message(), names_the_cause);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace gradsync
