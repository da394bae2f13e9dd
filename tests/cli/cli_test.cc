#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "cli/command_line.h"
#include "cli/job_command.h"
#include "cli/progress.h"
#include "cli/text.h"
#include "compare/result_file.h"
#include "core/text_file.h"
#include "gmock/gmock.h"
#include "google/protobuf/json/json.h"
#include "gtest/gtest.h"
#include "tests/cli/cli_fixture.h"

namespace gradsync {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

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
  EXPECT_EQ(JobOf("train --staleness 0").staleness(), "");
  const v1::Job job =
      JobOf("compare --mode ps --repeats 1 --staleness ASYNC --target-accuracy 85% --data .");
  EXPECT_EQ(job.staleness(), "async");
  EXPECT_EQ(job.target_accuracy(), 0.85);
  EXPECT_EQ(job.steps(), 1000);
  EXPECT_EQ(job.eval_every(), 20);
  ASSERT_EQ(Command("compare --staleness none,2 --compression none,fp16 --repeats 1"), 0);
  EXPECT_THAT(out.str(), HasSubstr("left out: ps-2w-stale-2-wire-fp16: "));
  EXPECT_THAT(out.str(), HasSubstr("left out: stale runs of allreduce: "));
}

TEST_F(CliTest, AReplayInTheLabResolvesAndLoadsBack) {
  const v1::Job job = JobOf("compare --profile VGG16-xeon6148 --link 10G --step-time 0.8s --json");
  EXPECT_EQ(job.link(), "10gbit");
  EXPECT_EQ(job.workers(), 8);
  EXPECT_EQ(job.batch_size(), 64);
  EXPECT_EQ(job.repeats(), 1);
  EXPECT_EQ(job.model(), "");
  std::ofstream("job.json") << *ToJson(Document(out.str()).runs(1).config());
  EXPECT_EQ(JobOf("compare --config job.json").DebugString(), job.DebugString());
  const v1::Job real = JobOf("train --config job.json --model mlp");
  EXPECT_EQ(real.data(), "synthetic");
  EXPECT_EQ(real.shrink(), 1);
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
  const v1::Job job = JobOf("train");
  EXPECT_EQ(job.mode(), "allreduce");
  EXPECT_EQ(job.workers(), 2);
  EXPECT_EQ(job.servers(), "");
  EXPECT_EQ(job.lr(), 0.01);
  EXPECT_EQ(job.timeout().seconds(), 60);
  EXPECT_FALSE(job.has_sweep());
}

TEST_F(CliTest, ReadsValuesAsPeopleWriteThem) {
  const v1::Job job =
      JobOf("train --mode PS --model=MLP --timeout 1.5S --lr 1 --lr 5e-4 --epochs 2");
  EXPECT_EQ(job.model(), "mlp");
  EXPECT_EQ(job.timeout().nanos(), 500'000'000);
  EXPECT_EQ(job.lr(), 5e-4);
  EXPECT_EQ(job.steps(), 2 * (1000 / 64));
  EXPECT_THAT(JobOf("bench --sizes 4096,4kib,1.5MiB,1MB,8GiB").sizes(),
              ElementsAre(4096, 3 << 19, 1'000'000, int64_t{8} << 30));
  EXPECT_EQ(JobOf("bench --mode ps --workers 1 --servers 1").servers(), "1");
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
      {"train --timeout 10", "did you mean 10s?"},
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
  const v1::Job job = JobOf("compare --config jobs/a.yaml --mode allreduce --steps 5");
  EXPECT_EQ(job.mode(), "allreduce");
  EXPECT_EQ(job.workers(), 3);
  EXPECT_EQ(job.lr_schedule(), "cosine");
  EXPECT_EQ(job.steps(), 5);
  EXPECT_EQ(job.data(), std::filesystem::current_path() / "jobs/images");
}

TEST_F(CliTest, ARecordedConfigurationLoadsBack) {
  for (const std::string command :
       {"train --mode ps --servers 2 --epochs 1 --timeout 1500ms --seed 18446744073709551615",
        "train --weight-decay 5e-4", "compare --mode ps --repeats 1",
        "bench --mode ps --sizes 1KiB"}) {
    v1::Job first = JobOf(command + " --json --out result");
    first.clear_out();
    std::filesystem::remove_all("result");
    const std::string json = out.str();
    const size_t begin = json.find('{', json.find("\"config\""));
    std::ofstream("job.json") << json.substr(begin, json.find('}', begin) + 1 - begin);
    const std::string name = command.substr(0, command.find(' '));
    EXPECT_EQ(JobOf(name + " --config job.json").SerializeAsString(), first.SerializeAsString())
        << command;
  }
}

TEST_F(CliTest, JsonIsTheSavedDocumentWithZerosAndPlainIntegers) {
  ASSERT_EQ(Command("compare --json --out a/b"), 0);
  EXPECT_EQ(out.str(), ReadTextFile("a/b/result.json").value());
  EXPECT_THAT(out.str(), AllOf(HasSubstr("\"format\": 1"), HasSubstr("\"servers\": 0"),
                               HasSubstr("\"bytes_sent_per_step\": 5000000000")));
  EXPECT_EQ(Document(out.str()).verdicts(0).fastest(), "tie");
  ExpectRefusal("compare --out a/b", "a/b holds another run");
}

TEST_F(CliTest, SavesAfterEveryLaunchAndKeepsItWhenStopped) {
  script.amend = [](const v1::Job&, int launch, Outcome&) {
    if (launch < 2) return absl::OkStatus();
    const v1::Result saved = Document(ReadTextFile("o/result.json").value());
    EXPECT_EQ(saved.status(), "running");
    EXPECT_EQ(saved.runs(0).status(), "ok");
    return absl::CancelledError("SIGINT");
  };
  EXPECT_EQ(Command("compare --out o"), 75);
  EXPECT_THAT(out.str(), AllOf(HasSubstr("100.0%"), HasSubstr("not finished")));
  EXPECT_EQ(Document(ReadTextFile("o/result.json").value()).status(), "stopped");
}

TEST_F(CliTest, TrainingThatASignalCutShortIsShownAsStopped) {
  script.amend = [](const v1::Job&, int, Outcome&) { return absl::CancelledError("SIGINT"); };
  EXPECT_EQ(Command("train --out o -- /bin/true"), 75);
  EXPECT_THAT(out.str(), ::testing::ContainsRegex("allreduce-2w +stopped"));
  EXPECT_EQ(Document(ReadTextFile("o/result.json").value()).runs(0).status(), "planned");
}

TEST_F(CliTest, AComparisonEndsIfItsProgramCannotStartAlone) {
  const auto launches_if_baseline = [&](const std::string& how) {
    script.amend = [how](const v1::Job& job, int, Outcome&) {
      return job.workers() == 1 ? absl::AbortedError("worker 0 " + how) : absl::OkStatus();
    };
    EXPECT_EQ(Command("compare --workers 2 --repeats 1 -- /bin/true"), 1);
    EXPECT_THAT(err.str(), HasSubstr(how));
    return script.launched.size();
  };
  EXPECT_EQ(launches_if_baseline("exited with status 2 before it joined the job"), 1);
  EXPECT_EQ(launches_if_baseline("exited with status 2 before the job's end"), 3);
}

TEST_F(CliTest, AnInstallWithoutModelsSaysSoAndNamesNone) {
  system.has_models = false;
  for (const char* line : {"train --mode ps --workers 2", "predict --workers 8 --link 10G"}) {
    ExpectRefusal(line, "this install has no built-in models");
    EXPECT_THAT(err.str(), AllOf(HasSubstr("-- python train.py"), HasSubstr("--profile"),
                                 Not(HasSubstr("vgg16"))));
  }
  EXPECT_EQ(Command("train -- /bin/true"), 0) << err.str();
}

TEST_F(CliTest, AResumedComparisonSkipsItsFinishedLaunchesAndEndsAsAWholeOne) {
  script.seconds = [](const v1::Job& job, int) { return job.mode() == "ps" ? 0.7 : 0.3; };
  ASSERT_EQ(Command("compare --json"), 0);
  const std::string whole = out.str();
  const size_t launches = script.launched.size();
  script.amend = [](const v1::Job&, int launch, Outcome&) {
    return launch < 5 ? absl::OkStatus() : absl::CancelledError("SIGINT");
  };
  ASSERT_EQ(Command("compare --out o --resume"), 75);
  script.amend = nullptr;
  ExpectRefusal("compare --out o --resume --steps 9", "with other flags");
  ExpectRefusal("train --out o --resume", "holds a run of compare");
  for (const size_t left : {launches - 5, size_t{0}}) {
    ASSERT_EQ(Command("compare --out o --resume --json"), 0);
    EXPECT_EQ(script.launched.size(), left);
    EXPECT_EQ(out.str(), whole);
  }
  // One worker's allreduce has the baseline's job, but launches of its own.
  for (const size_t left : {size_t{8}, size_t{0}}) {
    ASSERT_EQ(Command("compare --out o --resume --workers 1,2"), 0);
    EXPECT_EQ(script.launched.size(), left);
  }
  std::filesystem::resize_file("o/launches.json", 100);
  EXPECT_EQ(Command("compare --out o --resume"), 2);
  EXPECT_THAT(err.str(), HasSubstr("launches.json is damaged"));
  std::filesystem::remove("o/launches.json");
  ExpectRefusal("compare --out o --resume", "without its launches.json");
}

TEST_F(CliTest, AFailedJobStillGivesItsResult) {
  script.amend = [](const v1::Job&, int, Outcome&) { return absl::AbortedError("rank 1 \xff"); };
  EXPECT_EQ(Command("train --json"), 1);
  EXPECT_EQ(Document(out.str()).runs(0).status(), "failed");
  EXPECT_THAT(err.str(), HasSubstr("rank 1"));
}

TEST_F(CliTest, DryRunStartsAndWritesNothing) {
  EXPECT_EQ(Command("compare --dry-run --servers 1,2 --out o"), 0);
  EXPECT_THAT(out.str(), AllOf(HasSubstr("baseline"), HasSubstr("ps-2w-2s")));
  EXPECT_TRUE(script.launched.empty());
  EXPECT_FALSE(std::filesystem::exists("o"));
}

TEST_F(CliTest, TablesAndHelpFitThePage) {
  script.seconds = [](const v1::Job& job, int launch) {
    return 0.01 * job.workers() + 0.001 * launch;
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"compare --workers 2,16 --algorithm ring --overlap backward", "(measured)"},
      {"bench", "bus GB/s"},
      {"train", "Loss 1.0000"},
      {"--help", "compare"},
      {"compare --help", "(default: vgg16-cifar)"},
      {"server -h", "--listen HOST:PORT"},
  };
  for (const auto& [line, text] : cases) {
    ASSERT_EQ(Command(line), 0) << line;
    const std::string printed = out.str();
    EXPECT_THAT(printed, HasSubstr(text));
    for (std::string_view row : absl::StrSplit(printed, '\n'))
      EXPECT_LE(row.size(), kPageWidth) << row;
  }
}

TEST_F(CliTest, ARankTakesItsPlaceFromItsLauncher) {
  system.placement = {.rank = 0, .workers = 3, .has_mpi = true};
  EXPECT_EQ(JobOf("train").workers(), 3);
  EXPECT_EQ(JobOf("bench --mode ps --workers 3").workers(), 3);
  ExpectRefusal("train --workers 2", "the launcher started 3");
  ExpectRefusal("train --hostfile hosts", "--hostfile");
  ExpectRefusal("compare", "starts its own processes");
  ExpectRefusal("bench", "one configuration");

  system.placement = {.rank = 1, .workers = 3, .has_mpi = false};
  ExpectRefusal("train", "mpirun");
  ExpectRefusal("train --mode ps", "--coordinator");
  EXPECT_EQ(JobOf("train --mode ps --coordinator localhost:1 --out o").workers(), 3);
  EXPECT_EQ(out.str() + err.str(), "");
  EXPECT_FALSE(std::filesystem::exists("o"));
}

TEST_F(CliTest, ARankThatMustExitSavesItsFailure) {
  system.placement = {.rank = 0, .workers = 2, .has_mpi = true};
  v1::Assignment assignment;
  assignment.set_task(v1::Assignment::TASK_TRAIN);
  *assignment.mutable_job() = JobOf("train --out o");
  ReportFailedRank({.job = assignment.job()}, system, assignment,
                   absl::AbortedError("rank 1 died"));
  EXPECT_EQ(Document(ReadTextFile("o/result.json").value()).runs(0).error(), "rank 1 died");
}

// Twenty steps of one second, in the first of two launches.
std::string ShownProgress(int terminal_columns, int copies_of_each_update = 1) {
  std::ostringstream out;
  ProgressPrinter printer(out, terminal_columns);
  printer.Begin("ps-2w", 0, 2, absl::UnixEpoch());
  v1::Progress progress;
  progress.set_phase(v1::Progress::PHASE_TRAINING);
  progress.set_total(20);
  progress.set_loss(0.5);
  progress.set_samples_per_second(64);
  for (int step = 1; step <= 20; ++step) {
    progress.set_done(step);
    progress.set_seconds(step);
    for (int copy = 0; copy < copies_of_each_update; ++copy)
      printer.Update(progress, absl::FromUnixSeconds(step));
  }
  return out.str();
}

TEST(Progress, PipedIsPlainAndSparse) {
  const std::string text = ShownProgress(0);
  EXPECT_THAT(text, HasSubstr("[1/2] ps-2w: step 6/20, loss 0.5000, 64.0 samples/s, 34s left\n"));
  EXPECT_THAT(text, Not(HasSubstr("\r")));
  EXPECT_EQ(std::ranges::count(text, '\n'), 6);
}

TEST(Progress, AnEarlierStepsLossIsLabelledSo) {
  std::ostringstream out;
  ProgressPrinter printer(out, /*terminal_columns=*/0);
  v1::Progress progress;
  progress.set_phase(v1::Progress::PHASE_TRAINING);
  progress.set_done(12);
  progress.set_loss(0.5);
  progress.set_loss_age_steps(2);
  printer.Update(progress, absl::UnixEpoch());
  EXPECT_THAT(out.str(), HasSubstr("step 12, loss 0.5000 at step 10\n"));
}

TEST(Progress, WhatTheServiceSendsAgainIsShownOnce) {
  EXPECT_EQ(ShownProgress(0, /*copies_of_each_update=*/2), ShownProgress(0));
}

TEST(Progress, ATerminalGetsOneLineThatFits) {
  EXPECT_THAT(ShownProgress(25),
              AllOf(HasSubstr("step 7/20"), Not(HasSubstr("loss")), Not(HasSubstr("\n"))));
}

}  // namespace
}  // namespace gradsync
