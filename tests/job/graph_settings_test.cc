#include <fstream>
#include <string>

#include "compare/result_file.h"
#include "job/stored_job.h"
#include "tests/cli/cli_fixture.h"

namespace gradsync {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class GraphFlags : public CliTest {
 protected:
  v1::Job ConfigOf(const std::string& line) { return ToProto(LaunchedJob(line)); }
};

TEST_F(GraphFlags, TheDefaultsAreTheReferencesAndNoOtherModelGetsThem) {
  const v1::Job job = ConfigOf("train --model graphsage");
  EXPECT_EQ(job.layers(), 2);
  EXPECT_EQ(job.hidden(), 16);
  EXPECT_EQ(job.dropout(), 0.5);
  EXPECT_EQ(job.optimizer(), "adam");
  EXPECT_EQ(job.weight_decay(), 5e-4);
  EXPECT_EQ(job.steps(), 200);
  EXPECT_EQ(job.eval_every(), 1);
  EXPECT_EQ(job.edges(), 10 * 20'000);
  EXPECT_FALSE(job.has_batch_size());
  EXPECT_EQ(ConfigOf("train --model graphsage --epochs 7").steps(), 7);
  EXPECT_THAT(ConfigOf("train --model mlp").DebugString(),
              Not(ContainsRegex("layers|pipeline|nodes")));
}

TEST_F(GraphFlags, SmoothingTakesAWeightOrNone) {
  const std::string train = "train --model graphsage --pipeline on ";
  EXPECT_EQ(ConfigOf(train + "--smoothing").smoothing(), 0.95);
  EXPECT_EQ(ConfigOf(train + "--smoothing --steps 3").smoothing(), 0.95);
  EXPECT_EQ(ConfigOf(train + "--smoothing 0.5").smoothing(), 0.5);
  std::ofstream("job.yaml") << "model: graphsage\npipeline: true\nsmoothing: true\n";
  EXPECT_EQ(ConfigOf("train --config job.yaml").smoothing(), 0.95);
  ExpectRefusal(train + "--smoothing 1", "below 1");
}

TEST_F(GraphFlags, WhatHasNoMeaningIsRefused) {
  ExpectRefusal("train --hidden 8", "--hidden is for graphs; give --model graphsage");
  ExpectRefusal("compare --profile vgg16 --pipeline on", "is for graphs");
  ExpectRefusal("train --eval-every 5", "--eval-every is for graphs");
  ExpectRefusal("predict --model graphsage", "a profile does not record the activations");
  const std::string train = "train --model graphsage ";
  ExpectRefusal(train + "--batch-size 8", "has no meaning for a graph");
  ExpectRefusal(train + "--smoothing", "give --pipeline on");
  ExpectRefusal(train + "--precision bf16", "computes in fp32");
  ExpectRefusal(train + "--mode ps --staleness 2", "cannot have --staleness");
  ExpectRefusal(train + "--data . --nodes 5", "sizes the synthetic graph");
  ExpectRefusal(train + "--nodes 10 --edges 23", "at most 22 --edges");
  ExpectRefusal(train + "--workers 1001", "cannot share a graph of 1000 nodes");
  ExpectRefusal(train + "--pipeline off,on", "compare takes a list");
  ExpectRefusal(train + "--pipeline yes-please", "is not a choice");
  ExpectRefusal("compare --model graphsage --target-accuracy 80% --eval-every 0", "would never");
}

TEST_F(GraphFlags, ARunsRecordAndItsCommandLineRunTheSameAgain) {
  // Each run on real data gets a folder of its own.
  const auto settings_of = [&](const std::string& line) {
    v1::Job job = ConfigOf(line);
    job.clear_out();
    return job.DebugString();
  };
  const std::string settings = settings_of(
      "train --model graphsage --data . --weight-decay 0 --dropout 0 --eval-every 0 --steps 100 "
      "--optimizer sgd --pipeline on --smoothing --json");
  const v1::Result result = Document(out.str());
  std::ofstream("job.json") << *ToJson(result.runs(0).config());
  EXPECT_EQ(settings_of("train --config job.json"), settings);
  EXPECT_EQ(settings_of(result.command_line().substr(sizeof("gradsync"))), settings);
  EXPECT_EQ(ConfigOf("train --config job.json --model mlp").batch_size(), 32);
  std::ofstream("sized.yaml") << "model: graphsage\nnodes: 900\nedges: 9000\n";
  EXPECT_EQ(ConfigOf("train --config sized.yaml --nodes 100").edges(), 1000);
}

TEST_F(GraphFlags, CompareSweepsThePipelineAndScalesStrongly) {
  script.seconds = [](const Job& job, int) {
    return job.workers == 1 ? 1 : IsPipelined(job.workload) ? 0.625 : 1.25;
  };
  script.amend = [](const Job& job, int, Outcome& outcome) {
    for (v1::RankResult& rank : outcome.ranks) {
      rank.set_bytes_sent_per_step(2000);
      rank.set_boundary_bytes_per_step(7'000'000);
      rank.set_test_accuracy(IsPipelined(job.workload) ? 0.79 : 0.8);
    }
    return absl::OkStatus();
  };
  const std::string compare = "compare --model graphsage --pipeline off,on --smoothing --steps 9";
  ASSERT_EQ(Command(compare), 0) << err.str();
  EXPECT_THAT(out.str(), ContainsRegex("nodes/s +accuracy +efficiency.* boundary +weights"));
  EXPECT_THAT(out.str(), ContainsRegex("ps-2w-pipeline-on +625 ms +1600 +79.0% +80.0%"));
  ASSERT_EQ(Command(compare + " --json --out out"), 0);
  const v1::Result result = Document(out.str());
  ASSERT_EQ(result.runs_size(), 4);
  EXPECT_FALSE(result.runs(0).config().has_smoothing());
  EXPECT_EQ(result.runs(1).config().smoothing(), 0.95);
  EXPECT_NEAR(result.runs(0).efficiency(), 0.4, 1e-9);
  EXPECT_EQ(result.runs(0).bytes_sent_per_step(), 7'002'000);
  EXPECT_EQ(result.runs(1).warnings(0).code(), "pipeline_drained");
  EXPECT_THAT(
      result.verdicts(0).reason(),
      HasSubstr(
          "With --pipeline on, PS (colocated) is 2.00 times as fast, and reaches 79.0% accuracy "
          "against 80.0%."));
}

}  // namespace
}  // namespace gradsync
