#include "metrics/metrics.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"
#include "job/plan.h"
#include "job/stored_job.h"
#include "metrics/exporter.h"
#include "metrics/labels.h"
#include "tests/compare/fake_launcher.h"
#include "tests/job/jobs.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

constexpr char kMlp[] = " --model mlp --batch-size 10 ";

Plan PlanOf(Task task, const std::string& words) {
  return MakePlan(task, SweepOfFlags(words), {.training_samples = 1'000'000}).value();
}

// Resolved.
Job JobWith(const std::string& flags) {
  return PlanOf(Task::kTrain, "train --mode ps --workers 2 " + flags).jobs[0];
}

Job MlpWith(const std::string& flags) { return JobWith(kMlp + flags); }

Job InLabShrunkBy(int shrink, Job job) {
  job.placement = Lab{{.link = {1e9}, .shrink = shrink}};
  return job;
}

// Of a worker on 2 cores that has just taken `steps` steps, waiting for a quarter of each.
v1::Heartbeat HeartbeatOf(int rank, int steps, double seconds) {
  v1::Heartbeat heartbeat =
      Parse<v1::Heartbeat>("recent { host: 'here' machine: 'one' host_cores: 2 }");
  heartbeat.set_index(rank);
  for (int step = 0; step < steps; ++step) {
    heartbeat.mutable_recent()->add_step_seconds(seconds);
    heartbeat.mutable_recent()->add_exposed_comm_seconds(seconds / 4);
  }
  return heartbeat;
}

// Of the series of this name that have all these labels.
std::vector<double> Values(const Metrics& metrics, const std::string& name,
                           const prometheus::Labels& labels = {}) {
  std::vector<double> values;
  for (const prometheus::MetricFamily& family : metrics.Collect()) {
    for (const prometheus::ClientMetric& series : family.metric) {
      const auto has = [&](const auto& label) {
        return std::ranges::count(series.label,
                                  prometheus::ClientMetric::Label{label.first, label.second}) == 1;
      };
      if (family.name != "gradsync_" + name || !std::ranges::all_of(labels, has)) continue;
      values.push_back(series.gauge.value + series.counter.value + series.histogram.sample_count);
    }
  }
  return values;
}

class MetricsTest : public testing::Test {
 protected:
  v1::Result Compare(const std::string& flags = "--mode ps --batch-size 10") {
    FakeLauncher launcher(script);
    const Plan plan =
        PlanOf(Task::kMeasure, "compare --model mlp --workers 2 --steps 6 --repeats 1 " + flags);
    return RunSweep(plan, {}, launcher, {&metrics});
  }

  static void BeginTraining(Metrics& metrics, const std::string& flags) {
    metrics.OnBegin({.task = Task::kTrain}, {});
    metrics.OnLaunch({.job = MlpWith(flags)}, 0, 1);
  }

  Script script;
  Metrics metrics{{}};
};

TEST_F(MetricsTest, AComparisonsFiguresOutliveItsLaunches) {
  script.seconds = [](const Job& job, int) {
    return job.workers == 1 ? 0.4 : ModeOf(job) == Mode::kPs ? 0.8 : 0.5;
  };
  const v1::Result result = Compare("--mode ps,allreduce");
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"),
              ElementsAre(result.runs(0).efficiency(), result.runs(1).efficiency()));
  EXPECT_THAT(
      Values(metrics, "scaling_efficiency_ratio",
             {{"mode", "ps"}, {"workers", "2"}, {"servers", "colocated"}, {"source", "measured"}}),
      ElementsAre(DoubleNear(0.5, 1e-9)));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_bound_ratio"), IsEmpty());
  EXPECT_THAT(Values(metrics, "launch_active"), ElementsAre(0, 0, 0));
  EXPECT_THAT(Values(metrics, "launch_active", {{"mode", "baseline"}}), ElementsAre(0));
  EXPECT_THAT(Values(metrics, "job_state", {{"state", "ok"}}), ElementsAre(1));
}

TEST_F(MetricsTest, ALaterRunReplacesFiguresAndWarnings) {
  script.cores = 1;
  Compare();
  EXPECT_THAT(Values(metrics, "warning", {{"code", "oversubscribed"}}), ElementsAre(1));
  EXPECT_THAT(Values(metrics, "distorted"), ElementsAre(1));
  script.cores = 2;
  Compare();
  EXPECT_THAT(Values(metrics, "warning"), IsEmpty());
  EXPECT_THAT(Values(metrics, "distorted"), ElementsAre(0));
}

TEST_F(MetricsTest, UnlikeJobsDoNotShareFiguresAndAFailedBaselineErasesNone) {
  Compare();
  Compare("--mode ps --batch-size 64 --threads 2 --hostfile slurm");
  script.amend = [](const Job& job, int, Outcome&) {
    return job.workers == 1 ? absl::AbortedError("died") : absl::OkStatus();
  };
  Compare();
  for (const char* setup : {"batch-10 tcp", "batch-64 threads-2 hosts"}) {
    EXPECT_EQ(Values(metrics, "scaling_efficiency_ratio", {{"setup", setup}}).size(), 1) << setup;
  }
}

TEST_F(MetricsTest, RunsThatDifferInAnySettingKeepTheirOwnFigures) {
  const std::string graph = "--model graphsage --nodes 100 --layers 2 --hidden 4 --pipeline on ";
  const std::string variants[] = {"",
                                  "--data /a/images",
                                  "--data /b/images",
                                  "--hostfile /a/hosts",
                                  "--hostfile /b/hosts",
                                  "--interface eth1",
                                  "--optimizer adam",
                                  "--lr 0.1",
                                  "--momentum 0",
                                  "--weight-decay 0.1",
                                  "--lr-schedule cosine",
                                  "--warmup-steps 2",
                                  "--seed 1",
                                  "--clip-norm 1",
                                  "--clip-norm 2",
                                  graph + "--edges 200",
                                  graph + "--edges 300",
                                  graph + "--edges 300 --dropout 0",
                                  graph + "--edges 300 --smoothing 0.5",
                                  "--profile /a/profile.json",
                                  "--profile /b/profile.json",
                                  "--directory /a -- python train.py",
                                  "--directory /b -- python train.py"};
  v1::Result result = Parse<v1::Result>("command: 'compare' runs { status: 'ok' efficiency: 1 }");
  for (size_t count = 1; const std::string& flags : variants) {
    *result.mutable_runs(0)->mutable_config() = ToProto(JobWith(flags));
    metrics.AddFigures(result);
    ASSERT_EQ(Values(metrics, "scaling_efficiency_ratio").size(), count++) << flags;
  }
}

TEST_F(MetricsTest, DefaultsAndTheWayOfMeasuringDoNotRenameAConfiguration) {
  const Job usual = MlpWith(
      "--data synthetic --optimizer sgd --lr 0.01 --momentum 0.9 --weight-decay 0 --lr-schedule "
      "constant --steps 50 --out /o --resume");
  Job repeated = InLabShrunkBy(8, usual);
  repeated.repeats = 3;
  EXPECT_EQ(LabelsOf(repeated), LabelsOf(InLabShrunkBy(1, MlpWith(""))));
  EXPECT_EQ(LabelsOf(MlpWith("--data /a/./images/")), LabelsOf(MlpWith("--data /a/images")));
  EXPECT_THAT(LabelsOf(MlpWith("--data /a/images --lr 0.1")).at("setup"),
              testing::MatchesRegex("batch-10 lr-0.1 data-images-[0-9a-f]{6}"));
}

TEST_F(MetricsTest, AThousandDifferentJobsLeaveABoundedNumberOfSeries) {
  for (int job = 1; job <= 1000; ++job) Compare(absl::StrCat("--mode ps --servers ", job));
  EXPECT_EQ(Values(metrics, "scaling_efficiency_ratio").size(), Metrics::kMostFigures);
  EXPECT_EQ(Values(metrics, "launch_active").size(), Metrics::kMostLive);
  EXPECT_EQ(Values(metrics, "scaling_efficiency_ratio", {{"servers", "1000"}}).size(), 1);
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio", {{"servers", "1"}}), IsEmpty());
}

TEST_F(MetricsTest, CountersGoOnOverLaunchesAtFullScale) {
  for (int launch = 0; launch < 2; ++launch) {
    metrics.OnLaunch({.job = InLabShrunkBy(4, MlpWith(""))}, launch, 2);
    for (const int total : {100, 250}) {
      v1::Heartbeat heartbeat = HeartbeatOf(/*rank=*/0, /*steps=*/3, /*seconds=*/2);
      heartbeat.set_bytes_sent(total);
      heartbeat.mutable_shard()->set_summed_bytes(2 * total);
      heartbeat.mutable_shard()->set_peak_queued_bytes(total);
      metrics.OnHeartbeat(heartbeat);
    }
    metrics.OnHeartbeat(HeartbeatOf(/*rank=*/1, /*steps=*/1, /*seconds=*/2));
  }
  EXPECT_THAT(Values(metrics, "samples_total", {{"rank", "0"}}), ElementsAre(120));
  EXPECT_THAT(Values(metrics, "wait_seconds_total", {{"rank", "0"}}), ElementsAre(6));
  EXPECT_THAT(Values(metrics, "compute_seconds_total", {{"rank", "1"}}), ElementsAre(3));
  EXPECT_THAT(Values(metrics, "sent_bytes_total", {{"rank", "0"}}), ElementsAre(2 * 250 * 4));
  EXPECT_THAT(Values(metrics, "shard_summed_bytes_total"), ElementsAre(2 * 500 * 4));
  EXPECT_THAT(Values(metrics, "shard_queue_bytes"), ElementsAre(250 * 4));
  EXPECT_THAT(Values(metrics, "step_duration_seconds"), ElementsAre(12));
}

TEST_F(MetricsTest, TrainingsEfficiencyFollowsItsLatestSteps) {
  BeginTraining(metrics, "");
  v1::Heartbeat first = HeartbeatOf(0, /*steps=*/2, /*seconds=*/9);
  for (int step = 0; step < 4; ++step) first.mutable_recent()->add_baseline_step_seconds(0.4);
  metrics.OnHeartbeat(first);
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), IsEmpty()) << "those were warm-up";
  metrics.OnHeartbeat(HeartbeatOf(0, /*steps=*/2, /*seconds=*/0.5));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), ElementsAre(DoubleNear(0.8, 1e-9)));
  metrics.OnHeartbeat(HeartbeatOf(0, /*steps=*/20, /*seconds=*/1));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), ElementsAre(DoubleNear(0.4, 1e-9)));

  v1::Result failed = Parse<v1::Result>("command: 'train' runs { status: 'failed' }");
  *failed.mutable_runs(0)->mutable_config() = ToProto(MlpWith(""));
  metrics.OnLaunchEnd(absl::AbortedError("died"), failed);
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), IsEmpty());
}

TEST_F(MetricsTest, AServerOnAHostOfItsOwnCountsAsAMachineAndMayNotShareTheCores) {
  BeginTraining(metrics, "--servers 1 --baseline 20");
  metrics.OnHeartbeat(
      Parse<v1::Heartbeat>("server: true recent { host: 'container' machine: 'one' } shard {}"));
  for (const int rank : {1, 0}) metrics.OnHeartbeat(HeartbeatOf(rank, /*steps=*/5, /*seconds=*/1));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), ElementsAre(DoubleNear(0.5, 1e-9)));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_per_machine_ratio"),
              ElementsAre(DoubleNear(0.25, 1e-9)));
  EXPECT_THAT(Values(metrics, "warning", {{"code", "oversubscribed"}}), ElementsAre(1));
}

TEST_F(MetricsTest, ARankStartedByHandLeavesOtherRanksSeriesToThem) {
  Metrics own({}, /*own_rank=*/0);
  BeginTraining(own, "");
  for (const int rank : {1, 0}) own.OnHeartbeat(HeartbeatOf(rank, /*steps=*/5, /*seconds=*/1));
  EXPECT_THAT(Values(own, "samples_total"), ElementsAre(50));
  EXPECT_THAT(Values(own, "throughput_samples_per_second"), ElementsAre(DoubleNear(20, 1e-9)));
}

TEST_F(MetricsTest, APortInUseIsNamed) {
  const auto first = Exporter::Start({"127.0.0.1"}, metrics);
  ASSERT_OK(first.status());
  const Address taken = (*first)->address();
  EXPECT_THAT(Exporter::Start(taken, metrics).status().message(),
              HasSubstr(taken.ToString() + ": the port is in use"));
}

TEST(Labels, SetupWordsKeepTheirOrderAndLeaveOutDefaults) {
  const auto setup_of = [](const std::string& flags) {
    return LabelsOf(JobOfFlags("train " + flags))["setup"];
  };
  EXPECT_EQ(setup_of("--mode ps --staleness none --device cpu"), "");
  EXPECT_EQ(setup_of("--seed 3 --transport tcp --threads 2 --clip-norm 1 "
                     "--compression bf16 --batch-size 8 --jitter 0.1234567"),
            "batch-8 clipped wire-bf16 jitter-0.123457 threads-2 tcp seed-3 clip-norm-1");
  EXPECT_THAT(setup_of("--batch-size 32 -- true"),
              testing::MatchesRegex("batch-32 program-[0-9a-f]{6}"));
}

}  // namespace

}  // namespace gradsync
