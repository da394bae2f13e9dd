#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "job/job.h"
#include "tests/data/images/encoders.h"
#include "tests/end_to_end/program.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;

constexpr char kEndless[] = " --steps 100000000";

std::vector<std::string> WarningCodes(const v1::Run& run) {
  std::vector<std::string> codes;
  for (const v1::Warning& warning : run.warnings()) {
    if (warning.code() != "oversubscribed" && warning.code() != "straggler")
      codes.push_back(warning.code());
  }
  return codes;
}

class Resume : public testing::Test {
 protected:
  std::string Out() const { return " --out " + folder / "out"; }
  std::string Checkpoint(int64_t step) const {
    return folder / absl::StrFormat("out/checkpoints/step-%010d", step);
  }

  // Leaves rank 0 frozen in the middle of writing a checkpoint after that of `step`.
  bool FreezeWriterAfter(int64_t step, pid_t writer) const {
    const Job job = {.output = {.out = folder / "out"}};
    const fs::path draft = folder / "out/checkpoints/unfinished";
    const auto is_writing = [&] {
      std::error_code ignored;
      const std::vector<int64_t> steps = CheckpointFolder(job).Steps();
      return !steps.empty() && steps[0] >= step &&
             fs::exists(draft / "model.safetensors", ignored) &&
             !fs::exists(draft / "checksums.xxh128", ignored);
    };
    while (kill(writer, SIGCONT) == 0) {
      if (!is_writing()) continue;
      kill(writer, SIGSTOP);
      absl::SleepFor(absl::Milliseconds(20));
      if (is_writing()) return true;
    }
    return false;
  }

  TempFolder folder;
};

class ResumeInMode : public Resume, public testing::WithParamInterface<std::string> {
 protected:
  // Three workers, since a sum of two has no order.
  static std::string Train() {
    return "gradsync train --model mlp --workers 3 --deterministic --optimizer adam --lr 0.001 "
           "--mode " +
           GetParam();
  }
};

TEST_P(ResumeInMode, ARunKilledWhileItWritesACheckpointEndsAsOneThatWasNot) {
  const std::string job = Train() + " --steps 40 --lr-schedule cosine";
  const v1::Run whole = RunOf(job);

  Program killed(job + Out() + " --checkpoint-every 1 --resume");
  const pid_t writer = killed.AwaitDescendant("internal worker 0");
  ASSERT_NE(writer, 0);
  ASSERT_TRUE(FreezeWriterAfter(5, writer));
  kill(writer, SIGKILL);
  ASSERT_EQ(killed.Wait(), 1);

  const v1::Run resumed = RunOf(job + Out() + " --resume");
  EXPECT_GE(resumed.resumed_steps(), 5);
  EXPECT_THAT(resumed.weight_digests(), ElementsAreArray(whole.weight_digests()));
  EXPECT_THAT(resumed.losses(), ElementsAreArray(whole.losses()));
  EXPECT_THAT(WarningCodes(resumed), IsEmpty());
}

TEST_P(ResumeInMode, ASignalStopsAllRanksAtOneStepWithACheckpointAndTheResultSoFar) {
  Program job(Train() + kEndless + Out() + " --json");
  ASSERT_TRUE(job.AwaitMessage("samples/s"));
  kill(job.pid(), GetParam() == "ps" ? SIGINT : SIGTERM);
  const v1::Result stopped = job.Result(/*status=*/75);
  EXPECT_THAT(job.Leftovers(), IsEmpty());
  ASSERT_EQ(stopped.status(), "stopped");
  const int steps = stopped.runs(0).losses_size();
  EXPECT_GT(stopped.runs(0).samples_per_second(), 0);
  EXPECT_TRUE(fs::exists(Checkpoint(steps)));

  const std::string longer = absl::StrCat(Train(), " --steps ", steps + 3);
  EXPECT_THAT(RunOf(longer + Out() + " --resume").weight_digests(),
              ElementsAreArray(RunOf(longer).weight_digests()));
}

TEST_P(ResumeInMode, AKilledJobRestartsFromItsLastCheckpoint) {
  Program job(Train() + Out() + " --steps 60 --checkpoint-every 1ms --max-restarts 1 --json");
  const pid_t worker = job.AwaitDescendant("internal worker 2");
  const pid_t writer = job.AwaitDescendant("internal worker 0");
  ASSERT_TRUE(worker != 0 && writer != 0 && FreezeWriterAfter(4, writer));
  kill(worker, SIGKILL);
  const v1::Result result = job.Result();
  ASSERT_EQ(result.runs_size(), 1);
  EXPECT_THAT(WarningCodes(result.runs(0)), ElementsAre("restarted"));
  EXPECT_GE(result.runs(0).resumed_steps(), 4);
  EXPECT_EQ(result.runs(0).losses_size(), 60);
}

TEST_P(ResumeInMode, ALossThatIsNotFiniteFailsTheJobAndLeavesTheLastGoodCheckpoint) {
  const std::string job =
      "gradsync train --model mlp --workers 2 --resume --mode " + GetParam() + Out();
  RunOf(job + " --steps 4");
  Program diverged(job + " --steps 50 --lr 1e30 --max-restarts 3 --checkpoint-every 2");
  EXPECT_EQ(diverged.Wait(), 1);
  EXPECT_THAT(diverged.err(), testing::ContainsRegex("the loss is (NaN|infinite) at step 6"));
  EXPECT_THAT(diverged.err(), testing::Not(HasSubstr("restarting")));
  EXPECT_EQ(RunOf(job + " --steps 5").resumed_steps(), 4);
}

TEST_P(ResumeInMode, WeightsThatAreNotFiniteAreNeverSavedThoughTheLossWas) {
  const std::string job =
      "gradsync train --model mlp --workers 2 --resume --mode " + GetParam() + Out();
  RunOf(job + " --steps 4");
  Program diverged(job + " --steps 5 --lr 1e30 --weight-decay 1e30");
  EXPECT_EQ(diverged.Wait(), 1);
  EXPECT_THAT(diverged.err(), HasSubstr("are not finite after step 5"));
  EXPECT_TRUE(fs::exists(Checkpoint(4)));
  EXPECT_FALSE(fs::exists(Checkpoint(5)));
}

INSTANTIATE_TEST_SUITE_P(Modes, ResumeInMode, testing::Values("ps", "allreduce"),
                         [](const auto& mode) { return mode.param; });

TEST_F(Resume, GoesOnInTheOtherModeWithAnotherWorkerCountPastADamagedCheckpoint) {
  const std::string job = "gradsync train --model mlp --global-batch-size 24";
  RunOf(job + " --mode ps --workers 2 --steps 10 --checkpoint-every 5" + Out());
  fs::resize_file(Checkpoint(10) + "/training.safetensors", 1000);
  const v1::Run resumed = RunOf(job + " --mode allreduce --workers 3 --steps 15 --resume" + Out());
  EXPECT_EQ(resumed.resumed_steps(), 5);
  EXPECT_THAT(WarningCodes(resumed), ElementsAre("checkpoint_damaged"));
  EXPECT_THAT(resumed.losses(),
              Pointwise(DoubleNear(1e-4), RunOf(job + " --workers 1 --steps 15").losses()));

  const std::string smaller =
      "gradsync train --model mlp --workers 1 --batch-size 7 --steps 16 --resume" + Out();
  EXPECT_THAT(WarningCodes(RunOf(smaller)), ElementsAre("global_batch_changed"));
  EXPECT_TRUE(fs::exists(folder / "out/result-15-steps.json"));
  Program again(smaller);
  EXPECT_EQ(again.Wait(), 0);
  EXPECT_THAT(again.err(), HasSubstr("has finished"));

  // As after a kill during the evaluation.
  fs::remove(folder / "out/result.json");
  EXPECT_EQ(RunOf(smaller).losses_size(), 16);
  for (const auto& [flags, message] :
       {std::pair(" --resume", "it was trained with --model mlp"), {"", "holds another run"}}) {
    Program refused(absl::StrCat("gradsync train --model vgg11", Out(), flags));
    EXPECT_EQ(refused.Wait(), 2);
    EXPECT_THAT(refused.err(), HasSubstr(message));
  }
}

TEST_F(Resume, WeightsOfRealDataAreKeptWithoutAFolderAndResumeOnlyOnThatData) {
  fs::create_directory(folder / "data");
  folder.Write("data/train-images-idx3-ubyte", Idx({2, 1, 1}, "ab"));
  folder.Write("data/train-labels-idx1-ubyte", Idx({2}, {0, 1}));
  const std::string job =
      "gradsync train --model mlp --workers 1 --batch-size 2 --data " + folder / "data";
  Program first(job + " --steps 2");
  ASSERT_EQ(first.Wait(), 0) << first.err();
  const std::vector<std::string> said = absl::StrSplit(first.err(), "the weights are in ");
  ASSERT_EQ(said.size(), 2) << first.err();
  const fs::path weights = said[1].substr(0, said[1].find('\n'));
  EXPECT_TRUE(fs::exists(weights));

  const std::string resume = absl::StrCat(
      job, " --resume --out ", weights.parent_path().parent_path().parent_path().string());
  Program same(resume + " --steps 2");
  EXPECT_EQ(same.Wait(), 0) << same.err();
  folder.Write("data/train-images-idx3-ubyte", Idx({2, 1, 1}, "ac"));
  Program changed(resume + " --steps 4");
  EXPECT_EQ(changed.Wait(), 2);
  EXPECT_THAT(changed.err(), HasSubstr("data before its content changed"));
}

TEST_F(Resume, AFinalCheckpointThatCannotBeWrittenFailsTheJob) {
  // The limit leaves room for the result, but not for the weights.
  const std::string limited =
      folder.Write("limited", "#!/bin/sh\ntrap '' XFSZ\nulimit -f 1024\nexec \"$@\"\n");
  Program job(limited + " gradsync train --model mlp --workers 1 --steps 1 --json" + Out());
  const v1::Result result = job.Result(/*status=*/1);
  EXPECT_EQ(result.status(), "failed");
  EXPECT_THAT(job.err(), HasSubstr("model.safetensors"));
}

TEST_F(Resume, ASignalToOneRankStartedByHandStopsThemAll) {
  const std::string rank = " WORLD_SIZE=2 gradsync train --model mlp --mode ps --coordinator " +
                           FreeAddress() + kEndless;
  Program first("RANK=0" + rank + Out() + " --resume --checkpoint-every 3 --json");
  Program second("RANK=1" + rank);
  ASSERT_TRUE(first.AwaitMessage("samples/s"));
  kill(second.pid(), SIGTERM);
  EXPECT_EQ(second.Wait(), 75);
  const v1::Result result = first.Result(/*status=*/75);
  ASSERT_EQ(result.runs_size(), 1);
  EXPECT_TRUE(fs::exists(Checkpoint(result.runs(0).losses_size())));
}

TEST_F(Resume, OnlyASecondCtrlCEndsASlowStepAtOnce) {
  Program job("gradsync train --profile resnet50 --step-time 3s --workers 1");
  ASSERT_TRUE(job.AwaitMessage("samples/s"));
  kill(job.pid(), SIGTERM);
  ASSERT_TRUE(job.AwaitMessage("stopping within two steps"));
  for (const int signal : {SIGTERM, SIGINT, SIGINT}) {
    EXPECT_NE(job.Descendants().size(), 0);
    kill(job.pid(), signal);
    absl::SleepFor(absl::Milliseconds(200));
  }
  EXPECT_EQ(job.Wait(), -1) << "it was to die of the signal";
  EXPECT_THAT(job.Leftovers(absl::Seconds(20)), IsEmpty());
}

}  // namespace

}  // namespace gradsync
