// What commands make of --out: its lock, the folder that `train` makes itself, and --resume.

#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text_file.h"
#include "cli/commands.h"
#include "compare/result_file.h"
#include "compare/run_inputs.h"
#include "job/same_run.h"
#include "tests/cli/cli_fixture.h"
#include "tests/data/images/encoders.h"
#include "tests/status_matchers.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;

class OutFolderTest : public CliTest {
 protected:
  // Each `train` with a folder ends with a checkpoint, as a real one does.
  OutFolderTest() {
    script.amend = [this](const Job& job, int, Outcome& outcome) -> absl::Status {
      if (job.output.out.empty() || !TraitsOf(job.workload).has_weights || !writes_checkpoints)
        return absl::OkStatus();
      ASSIGN_OR_RETURN(const v1::Inputs inputs, has_fingerprints ? InputsOf(job) : v1::Inputs());
      std::array<float, 1> weight{};
      return CheckpointFolder(job, inputs)
          .Save(outcome.ranks[0].losses_size(), {.model = {{{"weight", {1}}, ViewOf(weight)}}});
    };
  }

  static void WriteImages(const std::string& name, const std::string& pixels) {
    fs::create_directory(name);
    std::ofstream(name + "/train-images-idx3-ubyte") << Idx({2, 1, 1}, pixels);
    std::ofstream(name + "/train-labels-idx1-ubyte") << Idx({2}, {0, 1});
  }

  static void WriteProfile(const std::string& name, int backward_ms) {
    std::ofstream(name) << R"({"format": 1, "model": "m", "layers": [{"name": "a", "forward_ms": 1,
        "elements": [100], "backward_ms": )"
                        << backward_ms << "}]}";
  }

  static std::vector<fs::path> FoldersOfRuns() {
    std::vector<fs::path> found;
    for (const fs::path& entry : fs::directory_iterator(fs::current_path())) {
      if (entry.filename().string().starts_with("gradsync-run-")) found.push_back(entry);
    }
    return found;
  }

  size_t LaunchesOf(const std::string& line) {
    EXPECT_EQ(Command(line), 0) << line << "\n" << err.str();
    return script.launched.size();
  }

  bool writes_checkpoints = true;
  bool has_fingerprints = true;
};

TEST_F(OutFolderTest, TrainingOnRealDataKeepsItsWeightsInANewFolderAndSaysWhere) {
  WriteImages("images", "ab");
  LaunchesOf("train --model mlp");
  LaunchesOf("train --model mlp --data images --dry-run");
  ExpectRefusal("train --model mlp --data images --batch-size 5000", "--batch-size");
  EXPECT_THAT(FoldersOfRuns(), IsEmpty());
  for (const size_t runs : {1, 2}) {
    const std::string kept = LaunchedJob("train --model mlp --data images --steps 4").output.out;
    const std::string weights = kept + "/checkpoints/step-0000000004/model.safetensors";
    EXPECT_THAT(err.str(), HasSubstr("the weights are in " + weights + "\n"));
    EXPECT_TRUE(fs::exists(weights));
    EXPECT_TRUE(fs::exists(ResultPath(kept)));
    EXPECT_EQ(FoldersOfRuns().size(), runs);
  }
}

TEST_F(OutFolderTest, NoCommandTouchesAFolderThatAJobIsUsing) {
  std::vector<Request> others;
  for (const std::string line : {"train", "train --resume", "compare --resume", "bench"}) {
    const std::vector<std::string> words = absl::StrSplit(line + " --out o", ' ');
    others.push_back(std::get<Request>(ParseCommandLine(words).value()));
  }
  const auto in_use = FailsWith("another job is using");
  script.amend = [&](const Job&, int launch, Outcome&) {
    if (launch > 0) return absl::InternalError("a second job was launched");
    const std::string live = ReadTextFile("o/result.json").value();
    for (const Request& other : others) {
      err.str("");
      EXPECT_EQ(ExitStatusOf(RunJobCommand(other, system)), kExitUsage);
      EXPECT_THAT(err.str(), HasSubstr("another job is using"));
    }
    EXPECT_THAT(RunPredictCommand(others[2], system).status(), in_use);
    EXPECT_THAT(RunProfileCommand(others[0], system).status(), in_use);
    EXPECT_EQ(ReadTextFile("o/result.json").value(), live);
    return absl::OkStatus();
  };
  EXPECT_EQ(LaunchesOf("train --out o"), 1);
}

TEST_F(OutFolderTest, ARankThatOutlivedItsLauncherStillHoldsTheFolder) {
  CheckpointFolder of_rank(Job{.output = {.out = "o"}});
  ASSERT_OK(of_rank.Claim());
  ExpectRefusal("train --out o --resume", "another job is using");
  EXPECT_FALSE(fs::exists("o/result.json"));
}

TEST_F(OutFolderTest, AStoppedJobSaysHowToResumeIfItCan) {
  script.amend = [](const Job&, int, Outcome&) { return absl::CancelledError("stopped"); };
  for (const auto& [line, ending] :
       {std::pair("train --out a", "; to continue, run the same command with --resume\n"),
        {"compare --out b", "; to continue, run the same command with --resume\n"},
        {"train --resume --out c", "; to continue, run the same command again\n"},
        {"train", "\n"},
        {"train --profile vgg16 --step-time 1s --out d", "\n"},
        {"bench --out e", "\n"}}) {
    EXPECT_EQ(Command(line), kExitStopped) << line;
    EXPECT_THAT(err.str(), testing::EndsWith(std::string("stopped by a signal") + ending)) << line;
  }
}

TEST_F(OutFolderTest, AStoppedJobThatSavedExitsWith75ThoughItCannotPrint) {
  script.amend = [this](const Job&, int, Outcome& outcome) {
    outcome.stopped = true;
    out.setstate(std::ios::badbit);
    return absl::OkStatus();
  };
  EXPECT_EQ(Command("train --out o"), kExitStopped);
  EXPECT_EQ(Document(ReadTextFile("o/result.json").value()).status(), "stopped");
}

TEST_F(OutFolderTest, TrainingResumesOnlyWithTheSameSeedAndTheSameDataWhereverThatLies) {
  const std::string train = "train --model mlp --out o --resume ";
  WriteImages("images", "ab");
  LaunchesOf(train + "--data images --steps 4");
  const std::string result = ReadTextFile("o/result.json").value();
  ExpectRefusal(train + "--data images --steps 8 --seed 7", "it was trained with --seed 0, not 7");
  ExpectRefusal(train + "--steps 8", "images, not synthetic");
  fs::rename("images", "moved");
  WriteImages("images", "ac");
  for (const std::string steps : {"4", "8"})
    ExpectRefusal(absl::StrCat(train, "--data images --steps ", steps),
                  "images before its content changed");
  EXPECT_EQ(ReadTextFile("o/result.json").value(), result);
  EXPECT_EQ(LaunchesOf(train + "--data moved --steps 8 --mode ps --workers 3 --lr 0.5"), 1);
}

TEST_F(OutFolderTest, ACheckpointWithoutAFingerprintIsJudgedByTheDataAtItsPath) {
  const std::string train = "train --model mlp --out o --resume ";
  has_fingerprints = false;
  WriteImages("images", "ab");
  WriteImages("other", "ac");
  LaunchesOf(train + "--data images --steps 4");
  ExpectRefusal(train + "--data other --steps 8", "whose content differs");
  fs::rename("images", "moved");
  EXPECT_EQ(LaunchesOf(train + "--data moved --steps 8"), 1);
}

TEST_F(OutFolderTest, AFinishedRunIsPrintedOnlyForItsOwnFlagsAndFromASoundCheckpoint) {
  const std::string train = "train --model mlp --out o --resume --steps ";
  LaunchesOf(train + "4");
  LaunchesOf(train + "8");
  EXPECT_EQ(LaunchesOf(train + "8 --mode ps --timeout 5s"), 0);
  EXPECT_THAT(
      err.str(),
      HasSubstr("has finished, and its figures come from a run with --mode allreduce, not ps"));
  ExpectRefusal(train + "8 --lr 0.5",
                "it has taken all 8 steps, and was trained with --lr 0.01, not 0.5");
  ExpectRefusal(train + "8 --batch-size 3", "--batch-size 32, not 3");
  fs::resize_file("o/checkpoints/step-0000000008/model.safetensors", 3);
  EXPECT_EQ(LaunchesOf(train + "8"), 1);
  for (const std::string step : {"4", "8"})
    fs::remove("o/checkpoints/step-000000000" + step + "/training.safetensors");
  ExpectRefusal(train + "8", "every checkpoint under");
}

TEST_F(OutFolderTest, AStoredSettingThatDidNothingIsNoDifference) {
  const Job graph = LaunchedJob("train --model graphsage --optimizer adam --layers 1 --nodes 1000");
  Job stored = graph;
  std::get<GraphModel>(stored.workload).training.momentum = 0.5;
  std::get<GraphModel>(stored.workload).hidden = 64;
  EXPECT_THAT(DifferentSettings(stored, graph, Reuse::kTimings), IsEmpty());

  Job replay = LaunchedJob("train --profile vgg16 --workers 2");
  stored = replay;
  stored.seed = 3;
  EXPECT_THAT(DifferentSettings(stored, replay, Reuse::kTimings), IsEmpty());
  stored.jitter = replay.jitter = 0.5;
  EXPECT_THAT(DifferentSettings(stored, replay, Reuse::kTimings),
              testing::ElementsAre("--seed 3, not 0"));
}

TEST_F(OutFolderTest, AComparisonResumesOnlyWithTheSameProfileWhereverThatLies) {
  const std::string compare = "compare --workers 2 --out o --resume --profile ";
  WriteProfile("p.json", 2);
  const size_t round = LaunchesOf(compare + "p.json");
  fs::rename("p.json", "moved.json");
  WriteProfile("p.json", 9);
  ExpectRefusal(compare + "p.json --repeats 2", "p.json before its content changed");
  ExpectRefusal(compare + "moved.json --steps 9", "it was run with --steps 8, not 9");
  EXPECT_EQ(LaunchesOf(compare + "moved.json --repeats 2"), round);
}

TEST_F(OutFolderTest, AComparisonResumesOnlyWithTheSameDataHostsAndScript) {
  writes_checkpoints = false;
  WriteImages("images", "ab");
  std::ofstream("hosts") << "a\nb\n";
  const std::string model = "compare --model mlp --data images --hostfile hosts --out o --resume ";
  LaunchesOf(model + "--workers 2");
  std::ofstream("hosts") << "a\nc\n";
  ExpectRefusal(model + "--workers 2", "hosts before its content changed");
  std::ofstream("hosts") << "a\nb  # as before\nc\n";
  EXPECT_GT(LaunchesOf(model + "--workers 2,3"), 0);
  WriteImages("images", "ac");
  ExpectRefusal(model + "--workers 2,3", "images before its content changed");

  const std::string program = "compare --workers 2 --out p --resume -- sh train.sh --log=log";
  std::ofstream("train.sh") << "one";
  std::ofstream("log") << "";
  script.amend = [](const Job&, int, Outcome&) {
    std::ofstream("log", std::ios::app) << "a line";
    return absl::OkStatus();
  };
  LaunchesOf(program);
  EXPECT_EQ(LaunchesOf(program), 0);
  std::ofstream("train.sh") << "two";
  ExpectRefusal(program, "train.sh before its content changed");
}

TEST_F(OutFolderTest, AComparisonResumesOnlyOnTheSameMachine) {
  const std::string compare = "compare --workers 2 --out o --resume";
  writes_checkpoints = false;
  system.environment.set_cpu("Old");
  system.environment.set_cores(2);
  LaunchesOf(compare);
  v1::Launches journal;
  ASSERT_TRUE(LoadDocument("o/launches.json", journal).value());
  const auto store = [&] { std::ofstream("o/launches.json") << ToJson(journal).value(); };

  journal.mutable_machine()->set_boot_id("before a reboot");
  store();
  EXPECT_EQ(LaunchesOf(compare), 0);
  journal.mutable_machine()->set_host("elsewhere");
  store();
  ExpectRefusal(compare, "the host elsewhere, not ");

  // A journal need not name its machine or its inputs.
  journal.clear_machine();
  journal.clear_inputs();
  store();
  system.environment.set_cpu("New");
  ExpectRefusal(compare, "another machine's CPUs: 2 cores of Old, not 2 cores of New");
  system.environment.set_cpu("Old");
  EXPECT_GT(LaunchesOf(compare + " --repeats 5"), 0);
}

}  // namespace
}  // namespace gradsync
