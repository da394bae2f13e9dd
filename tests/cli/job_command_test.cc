// What `compare`, `train` and `bench` print, save and return, from scripted launches.

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/text_file.h"
#include "base/text_layout.h"
#include "cli/commands.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "job/job.h"
#include "tests/cli/cli_fixture.h"

namespace gradsync {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

TEST_F(CliTest, JsonIsTheSavedDocumentWithZerosAndPlainIntegers) {
  ASSERT_EQ(Command("compare --json --out a/b"), 0);
  EXPECT_EQ(out.str(), ReadTextFile("a/b/result.json").value());
  EXPECT_THAT(out.str(), AllOf(HasSubstr("\"format\": 1"), HasSubstr("\"servers\": 0"),
                               HasSubstr("\"bytes_sent_per_step\": 5000000000")));
  EXPECT_EQ(Document(out.str()).verdicts(0).fastest(), "tie");
  ExpectRefusal("compare --out a/b", "a/b holds another run");
}

TEST_F(CliTest, SavesAfterEveryLaunchAndKeepsItWhenStopped) {
  script.amend = [](const Job&, int launch, Outcome&) {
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
  script.amend = [](const Job&, int, Outcome&) { return absl::CancelledError("SIGINT"); };
  EXPECT_EQ(Command("train --out o -- /bin/true"), 75);
  EXPECT_THAT(out.str(), ::testing::ContainsRegex("allreduce-2w +stopped"));
  EXPECT_EQ(Document(ReadTextFile("o/result.json").value()).runs(0).status(), "planned");
}

TEST_F(CliTest, AComparisonEndsIfItsProgramCannotStartAlone) {
  const auto launches_if_baseline = [&](const std::string& how) {
    script.amend = [how](const Job& job, int, Outcome&) {
      return job.workers == 1 ? absl::AbortedError("worker 0 " + how) : absl::OkStatus();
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
  script.seconds = [](const Job& job, int) { return ModeOf(job) == Mode::kPs ? 0.7 : 0.3; };
  ASSERT_EQ(Command("compare --json"), 0);
  const std::string whole = out.str();
  const size_t launches = script.launched.size();
  script.amend = [](const Job&, int launch, Outcome&) {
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
  script.amend = [](const Job&, int, Outcome&) { return absl::AbortedError("rank 1 \xff"); };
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
  script.seconds = [](const Job& job, int launch) { return 0.01 * job.workers + 0.001 * launch; };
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
  system.own_rank = {.rank = 0, .workers = 3, .has_mpi = true};
  EXPECT_EQ(LaunchedJob("train").workers, 3);
  EXPECT_EQ(LaunchedJob("bench --mode ps --workers 3").workers, 3);
  ExpectRefusal("train --workers 2", "the launcher started 3");
  ExpectRefusal("train --hostfile hosts", "--hostfile");
  ExpectRefusal("compare", "starts its own processes");
  ExpectRefusal("bench", "one configuration");

  system.own_rank = {.rank = 1, .workers = 3, .has_mpi = false};
  ExpectRefusal("train", "mpirun");
  ExpectRefusal("train --mode ps", "--coordinator");
  EXPECT_EQ(LaunchedJob("train --mode ps --coordinator localhost:1 --out o").workers, 3);
  EXPECT_EQ(out.str() + err.str(), "");
  EXPECT_FALSE(std::filesystem::exists("o"));
}

TEST_F(CliTest, ARankThatMustExitSavesItsFailure) {
  system.own_rank = {.rank = 0, .workers = 2, .has_mpi = true};
  ReportFailedRank({}, system, {Task::kTrain, LaunchedJob("train --out o")},
                   absl::AbortedError("rank 1 died"));
  EXPECT_EQ(Document(ReadTextFile("o/result.json").value()).runs(0).error(), "rank 1 died");
}

}  // namespace
}  // namespace gradsync
