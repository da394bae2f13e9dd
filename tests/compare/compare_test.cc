#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "compare/plan.h"
#include "compare/statistics.h"
#include "compare/sweep.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "tests/compare/fake_launcher.h"

namespace gradsync {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr auto kMeasure = v1::Assignment::TASK_MEASURE;
constexpr auto kTrain = v1::Assignment::TASK_TRAIN;
constexpr auto kBench = v1::Assignment::TASK_BENCH;
constexpr int64_t kGiB = int64_t{1} << 30;
const Resources kTwoCores = {2, 64 * kGiB, 1000};
constexpr char kBothModes[] = "sweep { mode: ['ps', 'allreduce'] }";

v1::Job MakeJob(const std::string& fields) {
  v1::Job job;
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(
      "model: 'vgg16-cifar' data: 'synthetic' batch_size: 10 threads: 1 steps: 6 repeats: 3 "
      "servers: 'colocated' algorithm: 'auto' overlap: 'full' " +
          fields,
      &job));
  return job;
}

std::vector<std::string> Ids(const std::string& fields, const Resources& resources = kTwoCores) {
  const Plan plan = MakePlan(kMeasure, MakeJob(fields), resources).value();
  std::vector<std::string> ids(plan.jobs.size());
  for (int i = 0; i < std::ssize(ids); ++i) ids[i] = RunId(plan, i);
  return ids;
}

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

TEST(Plan, MultipliesEachModeByItsOwnChoices) {
  EXPECT_THAT(Ids("sweep { mode: ['ps', 'allreduce'] workers: [4, 2] servers: ['colocated', '2'] "
                  "algorithm: ['ring'] }"),
              ElementsAre("baseline", "ps-2w", "ps-2w-2s", "allreduce-2w-ring", "ps-4w", "ps-4w-2s",
                          "allreduce-4w-ring"));
}

TEST(Plan, FitsDefaultWorkersToTheMachine) {
  EXPECT_THAT(Ids("mode: 'ps'", {1, kGiB, 1000}), ElementsAre("baseline", "ps-2w"));
  EXPECT_THAT(Ids("mode: 'ps'", {6, 64 * kGiB, 1000}), ElementsAre("baseline", "ps-2w", "ps-6w"));
  EXPECT_EQ(Ids("mode: 'ps'", {96, 512 * kGiB, 1000}).back(), "ps-16w");
  EXPECT_EQ(Ids("mode: 'ps'", {96, 4 * kGiB, 1000}).back(), "ps-4w");
  EXPECT_EQ(Ids("mode: 'ps'", {96, std::nullopt, 1000}).back(), "ps-96w");
}

TEST(Plan, UsesTcpOnlyToCompareOnOneMachine) {
  const auto transport = [](v1::Assignment::Task task, const std::string& fields) {
    return MakePlan(task, MakeJob("mode: 'ps' " + fields), kTwoCores).value().jobs[0].transport();
  };
  EXPECT_EQ(transport(kMeasure, ""), "tcp");
  EXPECT_EQ(transport(kMeasure, "hostfile: 'hosts'"), "auto");
  EXPECT_EQ(transport(kTrain, ""), "auto");
}

TEST(Plan, RotatesEachRound) {
  EXPECT_THAT(OrderOfLaunches(MakePlan(kMeasure, MakeJob(kBothModes), kTwoCores).value()),
              ElementsAre(0, 1, 2, 1, 2, 0, 2, 0, 1));
}

// The fake's steps are mostly compute, where a lead counts only if communication took the CPU.
absl::Status ShareCpus(const v1::Job&, int, Outcome& outcome) {
  for (v1::RankResult& rank : outcome.ranks) {
    rank.mutable_thread_times()->set_main_queued_seconds(0.2);
    rank.mutable_thread_times()->set_others_running_seconds(0.2);
  }
  return absl::OkStatus();
}

class SweepTest : public ::testing::Test, public SweepObserver {
 protected:
  v1::Result Sweep(const std::string& fields, v1::Assignment::Task task = kMeasure) {
    script.launched.clear();
    FakeLauncher launcher(script);
    return RunSweep(MakePlan(task, MakeJob(fields), kTwoCores).value(), {}, launcher, *this);
  }

  // Allreduce and the baseline step in 1 s.
  v1::Verdict VerdictWithPsAt(const std::vector<double>& seconds_by_round) {
    script.amend = ShareCpus;
    script.seconds = [=](const v1::Job& job, int launch) {
      return job.mode() == "ps" ? seconds_by_round[launch / 3] : 1;
    };
    return Sweep(kBothModes).verdicts(0);
  }

  void OnLaunch(const Trial&, int, int) override {}
  void OnProgress(const v1::Progress&) override {}
  void OnLaunchEnd(const absl::Status&, const v1::Result&) override {}

  Script script;
};

TEST_F(SweepTest, MeasuresEfficiencyWithoutWarmUp) {
  script.seconds = [](const v1::Job& job, int) { return job.workers() == 1 ? 0.4 : 0.5; };
  const v1::Result result = Sweep(kBothModes);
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
  const std::string sweep = "sweep { mode: ['ps', 'allreduce'] staleness: ['0', 'async'] } ";
  script.seconds = [](const v1::Job& job, int) { return job.staleness() == "async" ? 0.5 : 1; };
  const v1::Result by_speed = Sweep(sweep);
  EXPECT_THAT(by_speed.left_out(), ElementsAre(HasSubstr("allreduce cannot be stale")));
  EXPECT_EQ(by_speed.verdicts(0).fastest(), "tie");
  EXPECT_THAT(by_speed.verdicts(0).runs(), ElementsAre("ps-2w-stale-0", "allreduce-2w"));
  EXPECT_THAT(by_speed.verdicts(0).reason(), HasSubstr("are not ranked by speed"));

  // The synchronous runs reach the target after 100 steps.
  const auto to_accuracy = [&](int async_steps, int eval_every) {
    script.amend = [=](const v1::Job& job, int launch, Outcome& outcome) {
      if (!job.has_target_accuracy()) return absl::OkStatus();
      const bool async = job.staleness() == "async";
      for (v1::RankResult& rank : outcome.ranks) {
        const std::vector<double> steps(async ? async_steps : 100, async                ? 0.5
                                                                   : job.mode() == "ps" ? 1.1
                                                                                        : 1);
        rank.mutable_step_seconds()->Assign(steps.begin(), steps.end());
        rank.set_reached_target(std::ssize(steps) < job.steps());
      }
      return ShareCpus(job, launch, outcome);
    };
    return Sweep(sweep +
                 "steps: 400 target_accuracy: 0.8 eval_every: " + std::to_string(eval_every));
  };
  const v1::Result quick = to_accuracy(150, 10);
  EXPECT_NEAR(quick.runs(1).seconds_to_accuracy(), 75, 1e-9);
  EXPECT_EQ(quick.verdicts(0).fastest(), "ps");
  EXPECT_EQ(quick.baseline().config().steps(), 20);
  EXPECT_EQ(to_accuracy(150, 50).verdicts(0).fastest(), "undecided");
  EXPECT_EQ(to_accuracy(300, 10).verdicts(0).fastest(), "allreduce");
  EXPECT_THAT(to_accuracy(400, 10).verdicts(0).reason(),
              HasSubstr("ps-2w-stale-async not within 400 steps"));
}

TEST_F(SweepTest, KeepsHalfOfAShortSeries) {
  EXPECT_NEAR(Sweep("mode: 'ps' steps: 1").runs(0).step_seconds(), 5, 1e-9);
  EXPECT_NEAR(Sweep("mode: 'ps' steps: 3").runs(0).step_seconds(), (5 + 0.5) / 2, 1e-9);
  EXPECT_NEAR(Sweep("mode: 'ps' steps: 4").runs(0).step_seconds(), 0.5, 1e-9);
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
  EXPECT_EQ(Sweep("mode: 'ps'").verdicts(0).fastest(), "undecided");
}

TEST_F(SweepTest, DistortedFiguresDecideNothing) {
  script.cores = 1;
  const v1::Verdict verdict = VerdictWithPsAt({2, 2, 2});
  EXPECT_EQ(verdict.fastest(), "undecided");
  EXPECT_EQ(verdict.cheapest(), "undecided");
  EXPECT_THAT(verdict.reason(), HasSubstr("2 compute threads shared 1 core"));
}

TEST_F(SweepTest, CountsServerHostsInTheCost) {
  script.amend = [](const v1::Job& job, int, Outcome& outcome) {
    outcome.worker_hosts = job.workers();
    outcome.hosts = job.workers() + DedicatedServers(job);
    return absl::OkStatus();
  };
  const v1::Result result = Sweep(std::string(kBothModes) + "servers: '2'");
  EXPECT_NEAR(result.runs(0).efficiency_per_machine(), 0.5, 1e-9);
  EXPECT_EQ(result.verdicts(0).fastest(), "tie");
  EXPECT_EQ(result.verdicts(0).cheapest(), "allreduce");
  EXPECT_THAT(result.verdicts(0).reason(), Not(HasSubstr("loopback")));
}

TEST_F(SweepTest, AFailedConfigurationIsDroppedAndTheOthersGoOn) {
  script.amend = [](const v1::Job& job, int, Outcome&) {
    return job.mode() == "ps" ? absl::AbortedError("rank 1 died") : absl::OkStatus();
  };
  const v1::Result result = Sweep(kBothModes);
  EXPECT_EQ(script.launched.size(), 7);
  EXPECT_EQ(result.status(), "failed");
  EXPECT_EQ(result.runs(0).error(), "rank 1 died");
  EXPECT_EQ(result.runs(1).repeats(), 3);
  EXPECT_EQ(result.verdicts(0).fastest(), "undecided");
}

TEST_F(SweepTest, AFailedBaselineCostsOnlyTheEfficiency) {
  script.amend = [](const v1::Job& job, int, Outcome& outcome) {
    if (job.workers() == 1) outcome.ranks.clear();
    return absl::OkStatus();
  };
  const v1::Result result = Sweep(kBothModes);
  EXPECT_EQ(result.status(), "failed");
  EXPECT_EQ(result.runs(0).efficiency(), 0);
  EXPECT_EQ(result.verdicts(0).fastest(), "tie");
}

TEST_F(SweepTest, TrainingChecksTheRanksWeights) {
  script.amend = [](const v1::Job&, int, Outcome& outcome) {
    outcome.ranks[1].set_weight_digest("other");
    return absl::OkStatus();
  };
  const v1::Run run = Sweep("mode: 'ps' repeats: 1", kTrain).runs(0);
  EXPECT_THAT(run.error(), HasSubstr("different weights"));
}

TEST_F(SweepTest, TheRankThatOthersWaitForIsTheStraggler) {
  script.cores = 4;
  EXPECT_EQ(Sweep("mode: 'ps' repeats: 1 workers: 3 steps: 12", kTrain).runs(0).warnings_size(), 0);
  script.amend = [](const v1::Job&, int, Outcome& outcome) {
    for (const int rank : {0, 2})
      std::ranges::fill(*outcome.ranks[rank].mutable_exposed_comm_seconds(), 0.3);
    return absl::OkStatus();
  };
  const v1::Run run = Sweep("mode: 'ps' repeats: 1 workers: 3 steps: 12", kTrain).runs(0);
  ASSERT_EQ(run.warnings_size(), 1);
  EXPECT_THAT(run.warnings(0).message(),
              HasSubstr("worker 1 on here computes for 450 ms a step and the others for 200 ms"));
}

TEST_F(SweepTest, TrainingRestartsWithResumeAsOftenAsAllowed) {
  script.amend = [](const v1::Job&, int launch, Outcome&) {
    return launch < 2 ? absl::AbortedError("worker 1 died") : absl::OkStatus();
  };
  EXPECT_EQ(Sweep("mode: 'ps' repeats: 1 max_restarts: 1", kTrain).status(), "failed");
  const v1::Result result = Sweep("mode: 'ps' repeats: 1 max_restarts: 5", kTrain);
  EXPECT_EQ(result.status(), "ok");
  EXPECT_EQ(result.runs(0).warnings_size(), 2);
  ASSERT_EQ(script.launched.size(), 3);
  EXPECT_FALSE(script.launched[0].resume());
  EXPECT_TRUE(script.launched[2].resume());
}

TEST_F(SweepTest, BenchTimesTheSlowestRankAndFailsOnAWrongElement) {
  script.amend = [](const v1::Job&, int, Outcome& outcome) {
    outcome.ranks[1].mutable_sizes(0)->set_seconds(0, 2);
    outcome.ranks[3].mutable_sizes(0)->set_seconds(1, 4);
    outcome.ranks[2].mutable_sizes(1)->set_wrong_elements(7);
    return absl::OkStatus();
  };
  const v1::Result result = Sweep("mode: 'ps' workers: 4 repeats: 1 sizes: [4096, 1000]", kBench);
  ASSERT_EQ(result.runs_size(), 2);
  EXPECT_EQ(result.runs(0).id(), "ps-4w-4KiB");
  EXPECT_EQ(result.runs(0).seconds(), 2);
  EXPECT_EQ(result.runs(0).algorithm_bytes_per_second(), 2048);
  EXPECT_EQ(result.runs(0).bus_bytes_per_second(), 3072);
  EXPECT_EQ(result.runs(1).wrong_elements(), 7);
  EXPECT_EQ(result.status(), "failed");
}

}  // namespace
}  // namespace gradsync
