// Which job a command launches for its flags and configuration file, and which flags it refuses.

#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "base/rate.h"
#include "compare/result_file.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "job/job.h"
#include "job/stored_job.h"
#include "job/workload.h"
#include "tests/cli/cli_fixture.h"

namespace gradsync {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(CliTest, StalenessAndLayoutsAreRefusedWhereTheyMeanNothing) {
  ExpectRefusal("train --staleness 2", "allreduce cannot be stale");
  ExpectRefusal("train --mode ps --staleness soon", "is not none, async, or a number");
  ExpectRefusal("train --mode ps --staleness 1 --compression bf16", "--compression would round");
  ExpectRefusal("train --mode ps --staleness async --deterministic", "any order");
  ExpectRefusal("train --workers 2 --straggler 2:3", "names no rank of a job of 2");
  ExpectRefusal("train --straggler 3", "is not a rank and a factor");
  ExpectRefusal("bench --workers-per-host 2", "give --link too");
  ExpectRefusal("bench --link 1gbit --uplink 1gbit", "give --hosts-per-rack too");
  ExpectRefusal("compare --target-accuracy 85", "such as 0.85 or 85%");
  EXPECT_EQ(ModeOf(LaunchedJob("train --staleness 0")), Mode::kAllreduce);
  const Job job =
      LaunchedJob("compare --mode ps --repeats 1 --staleness ASYNC --target-accuracy 85% --data .");
  EXPECT_EQ(StalenessOf(job).kind, Staleness::Kind::kAsync);
  EXPECT_EQ(TrainingOf(job.workload)->target_accuracy, 0.85);
  EXPECT_EQ(job.steps, 1000);
  EXPECT_EQ(TrainingOf(job.workload)->eval_every, 20);
  ASSERT_EQ(Command("compare --staleness none,2 --compression none,fp16 --repeats 1"), 0);
  EXPECT_THAT(out.str(), HasSubstr("left out: ps-2w-stale-2-wire-fp16: "));
  EXPECT_THAT(out.str(), HasSubstr("left out: stale runs of allreduce: "));
}

TEST_F(CliTest, AReplayInTheLabResolvesAndLoadsBack) {
  const Job job =
      LaunchedJob("compare --profile VGG16-xeon6148 --link 10G --step-time 0.8s --json");
  EXPECT_EQ(std::get<Lab>(job.placement).network.link, Rate{10e9});
  EXPECT_EQ(job.workers, 8);
  EXPECT_EQ(BatchSizeOf(job.workload), 64);
  EXPECT_EQ(job.repeats, 1);
  EXPECT_EQ(ModelNameOf(job.workload), "");
  std::ofstream("job.json") << *ToJson(Document(out.str()).runs(1).config());
  EXPECT_EQ(LaunchedJob("compare --config job.json"), job);
  const Job real = LaunchedJob("train --config job.json --model mlp");
  EXPECT_EQ(InputOf(real.workload), "synthetic");
  EXPECT_EQ(ToProto(real).shrink(), 1);
}

TEST_F(CliTest, LabAndReplayFlagsThatContradictAreRefused) {
  ExpectRefusal("train --link 10", "did you mean 10gbit");
  ExpectRefusal("train --link 1G --hostfile h", "either --link or --hostfile");
  ExpectRefusal("train --link 1G --shrink 2", "must be 1 with real compute");
  ExpectRefusal("bench --shrink 2", "--link");
  ExpectRefusal("train --step-time 1s", "give --profile too");
  ExpectRefusal("train --profile vgg61", "did you mean vgg16?");
  ExpectRefusal("train --profile vgg16 --model mlp", "either --profile or --model");
  ExpectRefusal("train --profile vgg16 --batch-size 8", "has no meaning with --profile");
  ExpectRefusal("train --profile vgg16 --global-batch-size 8", "needs real compute");
  ExpectRefusal("compare --workers 2,3 --global-batch-size 64", "try 66");
  ExpectRefusal("train --profile vgg16 --workers 100", "use --link");
  ExpectRefusal("train --out o --trace o/./result.json", "name another file");
  ExpectRefusal("train --timeout 100ms", "from 500ms");
}

TEST_F(CliTest, TrainResolvesEveryDefault) {
  const Job job = LaunchedJob("train");
  EXPECT_EQ(ModeOf(job), Mode::kAllreduce);
  EXPECT_EQ(job.workers, 2);
  EXPECT_EQ(ToProto(job).servers(), "");
  EXPECT_EQ(TrainingOf(job.workload)->lr, 0.01);
  EXPECT_EQ(job.communication.timeout, absl::Seconds(60));
  EXPECT_FALSE(ToProto(job).has_sweep());
}

TEST_F(CliTest, ReadsValuesAsPeopleWriteThem) {
  const Job job =
      LaunchedJob("train --mode PS --model=MLP --timeout 1.5S --lr 1 --lr 5e-4 --epochs 2");
  EXPECT_EQ(ModelNameOf(job.workload), "mlp");
  EXPECT_EQ(job.communication.timeout, absl::Milliseconds(1500));
  EXPECT_EQ(TrainingOf(job.workload)->lr, 5e-4);
  EXPECT_EQ(job.steps, 2 * (1000 / 64));
  EXPECT_THAT(
      std::get<Bench>(LaunchedJob("bench --sizes 4096,4kib,1.5MiB,1MB,8GiB").workload).sizes,
      ElementsAre(4096, 3 << 19, 1'000'000, int64_t{8} << 30));
  EXPECT_EQ(DedicatedServers(LaunchedJob("bench --mode ps --workers 1 --servers 1")), 1);
}

TEST_F(CliTest, RefusesBadUsageInOneLineBeforeAnyLaunch) {
  std::ofstream("file") << "text";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "give a command"},
      {"trian", "did you mean train?"},
      {"train --worker 2", "did you mean --workers?"},
      {"train --batch_size=2", "did you mean --batch-size?"},
      {"train --sizes 4096", "it belongs to bench"},
      {"train -steps 3", "did you mean --steps?"},
      {"compare --workers 2 4", "unexpected argument '4'"},
      {"train --steps", "--steps needs a value"},
      {"train --out --json", "--out needs a value"},
      {"train --resume", "need --out DIR"},
      {"train --out o --checkpoint-every 0", "nor a time such as 15m"},
      {"train --out o --max-restarts 1 --profile vgg16", "a replay has no weights"},
      {"train --model vgg61", "did you mean vgg16?"},
      {"train --algorithm butterfly", "choose from auto, ring, multiring, tree, mpi"},
      {"compare --target-accuracy 80%", "needs a test set"},
      {"train --workers 0", "from 1 to"},
      {"train --workers 2,4", "compare takes a list"},
      {"compare --workers 2,", "empty value"},
      {"train --lr nan", "not a number"},
      {"train --lr -1", "0 or more"},
      {"train --timeout 10", "did you mean 10s or 10ms?"},
      {"train --data synthtic", "did you mean synthetic?"},
      {"train --servers 2", "--servers has no meaning with --mode allreduce"},
      {"compare --mode ps --algorithm ring", "use --mode allreduce"},
      {"train --steps 1 --epochs 1", "not both"},
      {"compare --workers 2,4 --batch-size 600", "--batch-size 250 or less"},
      {"train --coordinator localhost", "HOST:PORT"},
      {"train --coordinator localhost:1", "RANK (from 0) and WORLD_SIZE"},
      {"train --out file/below", "is not a folder"},
      {"train --config absent.yaml", "absent.yaml"},
      {"bench --sizes 10", "try 12"},
      {"bench --sizes 4XB", "not a size"},
  };
  for (const auto& [line, message] : cases) ExpectRefusal(line, message);
}

TEST_F(CliTest, RefusesABadConfigurationFile) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"lr: 1\nwokers: 2", "job.yaml:2: wokers is not a key; did you mean workers?"},
      {"workers: many", "job.yaml:1: workers: 'many'"},
      {"batch_size: 1\nbatch-size: 2", "set twice"},
      {"lr: {a: 1}", "not a mapping"},
      {"lr: [1, 2]", "takes one value"},
      {"servers: 2", "no meaning"},
      {"steps: 3\nepochs: 1", "either --steps or --epochs"},
      {"- lr", "expected flag names"},
      {"lr: [1", "neither YAML nor JSON"},
  };
  for (const auto& [text, message] : cases) {
    std::ofstream("job.yaml") << text;
    ExpectRefusal("train --config job.yaml", message);
  }
}

TEST_F(CliTest, FlagsOverrideAFileWhosePathsAreItsOwn) {
  std::filesystem::create_directory("jobs");
  std::ofstream("jobs/a.yaml") << "mode: [ps]\nworkers: 2, 3\nservers: 1\nbatch_size: 4\n"
                                  "lr-schedule: Cosine\ndata: images\nepochs: 1\nrepeats: 1\n";
  const Job job = LaunchedJob("compare --config jobs/a.yaml --mode allreduce --steps 5");
  EXPECT_EQ(ModeOf(job), Mode::kAllreduce);
  EXPECT_EQ(job.workers, 3);
  EXPECT_EQ(TrainingOf(job.workload)->lr_schedule, LrSchedule::kCosine);
  EXPECT_EQ(job.steps, 5);
  EXPECT_EQ(InputOf(job.workload), std::filesystem::current_path() / "jobs/images");
}

TEST_F(CliTest, ARecordedConfigurationLoadsBack) {
  for (const std::string command :
       {"train --mode ps --servers 2 --epochs 1 --timeout 1500ms --seed 18446744073709551615",
        "train --weight-decay 5e-4", "compare --mode ps --repeats 1",
        "bench --mode ps --sizes 1KiB"}) {
    Job first = LaunchedJob(command + " --json --out result");
    first.output.out.clear();
    std::filesystem::remove_all("result");
    const std::string json = out.str();
    const size_t begin = json.find('{', json.find("\"config\""));
    std::ofstream("job.json") << json.substr(begin, json.find('}', begin) + 1 - begin);
    const std::string name = command.substr(0, command.find(' '));
    EXPECT_EQ(LaunchedJob(name + " --config job.json"), first) << command;
  }
}

}  // namespace
}  // namespace gradsync
