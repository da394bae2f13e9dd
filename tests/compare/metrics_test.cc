#include "compare/metrics/metrics.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "compare/metrics/exporter.h"
#include "google/protobuf/text_format.h"
#include "tests/compare/fake_launcher.h"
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

v1::Job JobWith(const std::string& fields) {
  v1::Job job = Parse<v1::Job>(
      "model: 'mlp' mode: 'ps' servers: 'colocated' workers: 2 threads: 1 batch_size: 10 steps: 6");
  job.MergeFrom(Parse<v1::Job>(fields));
  return job;
}

// Of a worker on 2 cores that has just taken `steps` steps, waiting for a quarter of each.
v1::Pulse PulseOf(int rank, int steps, double seconds) {
  v1::Pulse pulse = Parse<v1::Pulse>("news { host: 'here' machine: 'one' host_cores: 2 }");
  pulse.set_index(rank);
  for (int step = 0; step < steps; ++step) {
    pulse.mutable_news()->add_step_seconds(seconds);
    pulse.mutable_news()->add_exposed_comm_seconds(seconds / 4);
  }
  return pulse;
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
  v1::Result Compare(const std::string& fields) {
    FakeLauncher launcher(script);
    return RunSweep(
        *MakePlan(v1::Assignment::TASK_MEASURE, JobWith(fields), {.training_samples = 1'000'000}),
        {}, launcher, metrics);
  }

  static void BeginTraining(Metrics& metrics, const std::string& fields) {
    metrics.OnBegin({.task = v1::Assignment::TASK_TRAIN}, {});
    metrics.OnLaunch({.job = JobWith(fields)}, 0, 1);
  }

  Script script;
  Metrics metrics{{}};
};

TEST_F(MetricsTest, AComparisonsFiguresOutliveItsLaunches) {
  script.seconds = [](const v1::Job& job, int) {
    return job.workers() == 1 ? 0.4 : job.mode() == "ps" ? 0.8 : 0.5;
  };
  const v1::Result result = Compare("sweep { mode: ['ps', 'allreduce'] }");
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
  Compare("");
  EXPECT_THAT(Values(metrics, "warning", {{"code", "oversubscribed"}}), ElementsAre(1));
  EXPECT_THAT(Values(metrics, "distorted"), ElementsAre(1));
  script.cores = 2;
  Compare("");
  EXPECT_THAT(Values(metrics, "warning"), IsEmpty());
  EXPECT_THAT(Values(metrics, "distorted"), ElementsAre(0));
}

TEST_F(MetricsTest, UnlikeJobsDoNotShareFiguresAndAFailedBaselineErasesNone) {
  Compare("");
  Compare("batch_size: 64 threads: 2 hostfile: 'slurm'");
  script.amend = [](const v1::Job& job, int, Outcome&) {
    return job.workers() == 1 ? absl::AbortedError("died") : absl::OkStatus();
  };
  Compare("");
  for (const char* setup : {"batch-10 tcp", "batch-64 threads-2 hosts"}) {
    EXPECT_EQ(Values(metrics, "scaling_efficiency_ratio", {{"setup", setup}}).size(), 1) << setup;
  }
}

TEST_F(MetricsTest, RunsThatDifferInAnySettingKeepTheirOwnFigures) {
  const std::string graph = "model: 'graphsage' nodes: 100 layers: 2 hidden: 4 pipeline: 'on' ";
  const std::string program = "command: ['python', 'train.py'] ";
  const std::string variants[] = {"",
                                  "data: '/a/images'",
                                  "data: '/b/images'",
                                  "hostfile: '/a/hosts'",
                                  "hostfile: '/b/hosts'",
                                  "interface: 'eth1'",
                                  "optimizer: 'adam'",
                                  "lr: 0.1",
                                  "momentum: 0",
                                  "weight_decay: 0.1",
                                  "lr_schedule: 'cosine'",
                                  "warmup_steps: 2",
                                  "seed: 1",
                                  "clip_norm: 1",
                                  "clip_norm: 2",
                                  graph + "edges: 200",
                                  graph + "edges: 300",
                                  graph + "edges: 300 dropout: 0",
                                  graph + "edges: 300 smoothing: 0.5",
                                  "profile: '/a/profile.json'",
                                  "profile: '/b/profile.json'",
                                  program + "directory: '/a'",
                                  program + "directory: '/b'"};
  v1::Result result = Parse<v1::Result>("command: 'compare' runs { status: 'ok' efficiency: 1 }");
  for (size_t count = 1; const std::string& fields : variants) {
    *result.mutable_runs(0)->mutable_config() = JobWith(fields);
    metrics.AddFigures(result);
    ASSERT_EQ(Values(metrics, "scaling_efficiency_ratio").size(), count++) << fields;
  }
}

TEST_F(MetricsTest, DefaultsAndTheWayOfMeasuringDoNotRenameAConfiguration) {
  const std::string usual =
      "data: 'synthetic' optimizer: 'sgd' lr: 0.01 momentum: 0.9 weight_decay: 0 lr_schedule: "
      "'constant' ";
  EXPECT_EQ(LabelsOf(JobWith(usual + "steps: 50 repeats: 3 shrink: 8 out: '/o' resume: true")),
            LabelsOf(JobWith("")));
  EXPECT_EQ(LabelsOf(JobWith("data: '/a/./images/'")), LabelsOf(JobWith("data: '/a/images'")));
  EXPECT_THAT(LabelsOf(JobWith("data: '/a/images' lr: 0.1")).at("setup"),
              testing::MatchesRegex("batch-10 lr-0.1 data-images-[0-9a-f]{6}"));
}

TEST_F(MetricsTest, AThousandDifferentJobsLeaveABoundedNumberOfSeries) {
  for (int job = 1; job <= 1000; ++job) Compare(absl::StrCat("servers: '", job, "'"));
  EXPECT_EQ(Values(metrics, "scaling_efficiency_ratio").size(), Metrics::kMostFigures);
  EXPECT_EQ(Values(metrics, "launch_active").size(), Metrics::kMostLive);
  EXPECT_EQ(Values(metrics, "scaling_efficiency_ratio", {{"servers", "1000"}}).size(), 1);
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio", {{"servers", "1"}}), IsEmpty());
}

TEST_F(MetricsTest, CountersGoOnOverLaunchesAtFullScale) {
  for (int launch = 0; launch < 2; ++launch) {
    metrics.OnLaunch({.job = JobWith("shrink: 4")}, launch, 2);
    for (const int total : {100, 250}) {
      v1::Pulse pulse = PulseOf(/*rank=*/0, /*steps=*/3, /*seconds=*/2);
      pulse.set_bytes_sent(total);
      pulse.mutable_shard()->set_summed_bytes(2 * total);
      pulse.mutable_shard()->set_peak_queued_bytes(total);
      metrics.OnPulse(pulse);
    }
    metrics.OnPulse(PulseOf(/*rank=*/1, /*steps=*/1, /*seconds=*/2));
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
  v1::Pulse first = PulseOf(0, /*steps=*/2, /*seconds=*/9);
  for (int step = 0; step < 4; ++step) first.mutable_news()->add_baseline_step_seconds(0.4);
  metrics.OnPulse(first);
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), IsEmpty()) << "those were warm-up";
  metrics.OnPulse(PulseOf(0, /*steps=*/2, /*seconds=*/0.5));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), ElementsAre(DoubleNear(0.8, 1e-9)));
  metrics.OnPulse(PulseOf(0, /*steps=*/20, /*seconds=*/1));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), ElementsAre(DoubleNear(0.4, 1e-9)));

  v1::Result failed = Parse<v1::Result>("command: 'train' runs { status: 'failed' }");
  *failed.mutable_runs(0)->mutable_config() = JobWith("");
  metrics.OnLaunchEnd(absl::AbortedError("died"), failed);
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), IsEmpty());
}

TEST_F(MetricsTest, AServerOnAHostOfItsOwnCountsAsAMachineAndMayNotShareTheCores) {
  BeginTraining(metrics, "servers: '1' baseline: 20");
  metrics.OnPulse(
      Parse<v1::Pulse>("server: true news { host: 'container' machine: 'one' } shard {}"));
  for (const int rank : {1, 0}) metrics.OnPulse(PulseOf(rank, /*steps=*/5, /*seconds=*/1));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_ratio"), ElementsAre(DoubleNear(0.5, 1e-9)));
  EXPECT_THAT(Values(metrics, "scaling_efficiency_per_machine_ratio"),
              ElementsAre(DoubleNear(0.25, 1e-9)));
  EXPECT_THAT(Values(metrics, "warning", {{"code", "oversubscribed"}}), ElementsAre(1));
}

TEST_F(MetricsTest, ARankStartedByHandLeavesOtherRanksSeriesToThem) {
  Metrics own({}, /*own_rank=*/0);
  BeginTraining(own, "");
  for (const int rank : {1, 0}) own.OnPulse(PulseOf(rank, /*steps=*/5, /*seconds=*/1));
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

}  // namespace

}  // namespace gradsync
