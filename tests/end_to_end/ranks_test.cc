// Processes that do not fit their job.

#include <array>
#include <csignal>
#include <filesystem>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Property;

constexpr absl::Duration kTimeForRanks = absl::Seconds(40);
constexpr char kForEver[] = " --steps 100000000";

class Ranks : public testing::TestWithParam<std::string> {
 protected:
  // See odd_rank.cc.
  static std::string OddJob(const std::string& fault, int ranks = 3) {
    return absl::StrCat("mpirun --prtemca prte_allowed_exit_without_sync 1 -n ", ranks, " '",
                        GRADSYNC_ODD_RANK, "' ", GetParam(), " ", fault);
  }

  // Expects the job to end with `error` on each of `ranks`.
  static void ExpectError(const std::string& fault, const std::string& error,
                          const std::vector<int>& ranks = {0, 1, 2}) {
    Program job(OddJob(fault));
    EXPECT_EQ(job.Wait(kTimeForRanks), 0) << job.err();
    for (const int rank : ranks) {
      EXPECT_THAT(job.out(), ContainsRegex(absl::StrCat("rank ", rank, ": [^\n]*", error)));
    }
  }

  std::string Train(absl::Duration step = absl::Milliseconds(20)) const {
    return absl::StrCat("gradsync train ", SmallReplay(folder, step), " --mode ", GetParam());
  }

  static void ExpectItStillRuns(Program& job) {
    const pid_t rank = job.AwaitDescendant("train --profile");
    ASSERT_NE(rank, 0);
    kill(rank, SIGTERM);
    EXPECT_EQ(job.Wait(kTimeForRanks), 75) << job.err();
  }

  TempFolder folder;
};

TEST_P(Ranks, ThatDisagreeAllFailWithBothValuesAndBothRanks) {
  constexpr char kWeight[] = "key 'weight' of float32 .20, 30.";
  const std::map<std::string, std::pair<std::string, std::string>> cases = {
      {"shape", {kWeight, "key 'weight' of float32 .30, 20."}},
      {"type", {kWeight, "key 'weight' of int32 .20, 30."}},
      {"order", {kWeight, "key 'bias' of float32 .30."}},
      {"option", {"sums in any order", "deterministic sums"}},
      {"version", {"gradsync 0.0.2", "gradsync 0.0.1"}}};
  for (const auto& [fault, values] : cases) {
    ExpectError(fault, absl::StrFormat("the ranks disagree: rank 0 has %s[^,]*, but rank 1 has %s",
                                       values.first, values.second));
  }
}

TEST_P(Ranks, OneThatNeverSubmitsAKeyIsNamedWithTheKey) {
  ExpectError("key", "wait for each other: worker 1 on [^;]* has not submitted key 'bias'");
}

TEST_P(Ranks, OneThatRunsOutOfStepsIsNamedWithTheKey) {
  ExpectError("steps", "rank 1 left the job without submitting key '(weight|bias)'", {0, 2});
}

TEST_P(Ranks, OneThatIsGivenFewerStepsIsNamedWithTheKey) {
  const std::string rank = " -n 1 " + Train() + " --timeout 2s --steps ";
  Program job(absl::StrCat("mpirun", rank, "9 :", rank, "5"));
  EXPECT_EQ(job.Wait(kTimeForRanks), 1);
  EXPECT_THAT(job.err(), ContainsRegex("worker 1 on [^;]* has not submitted key '"));
}

// One test for both modes, since it waits for 10 s.
TEST(AbsentRank, IsNamed) {
  const auto start = [](const char* mode) {
    return Program(absl::StrCat("sh -c 'exec \"$@\" >&2' - mpirun -n 3 '", GRADSYNC_ODD_RANK, "' ",
                                mode, " absent ", FreeAddress()));
  };
  std::array jobs{start("ps"), start("allreduce")};
  for (Program& job : jobs) {
    for (const char* rank : {"rank 0: ", "rank 2: "}) {
      EXPECT_TRUE(job.AwaitMessage(absl::StrCat(rank, "worker 1 did not join within 10s")))
          << job.err();
    }
    kill(job.pid(), SIGTERM);
    EXPECT_THAT(job.Leftovers(kTimeForRanks), IsEmpty());
  }
}

TEST_P(Ranks, WithoutACoordinatorAnAbsentOneEndsTheJobWithAdvice) {
  Program job("mpirun -n 1 " + Train() + " --timeout 1s : -n 1 sleep 100");
  EXPECT_EQ(job.Wait(kTimeForRanks), 1);
  EXPECT_THAT(job.err(), ContainsRegex("not every rank reached MPI within 1s.*coordinator"));
  EXPECT_THAT(job.Leftovers(kTimeForRanks), IsEmpty());
}

TEST_P(Ranks, ASecondRankOneIsRefusedAndTheJobGoesOn) {
  const std::string coordinator = " --coordinator " + FreeAddress();
  Program job("mpirun -n 2 " + Train() + kForEver + coordinator);
  ASSERT_TRUE(job.AwaitMessage("samples/s")) << job.err();
  Program second("RANK=1 WORLD_SIZE=2 " + Train() + " --mode ps" + coordinator);
  EXPECT_EQ(second.Wait(kTimeForRanks), 1);
  EXPECT_THAT(second.err(), ContainsRegex("refused this process: worker 1 on .* already joined"));
  ExpectItStillRuns(job);
}

TEST_P(Ranks, ASlowOneGetsAWarningThatNamesIt) {
  const auto rank = [&](int milliseconds) {
    return " -n 1 " + Train(absl::Milliseconds(milliseconds)) + " --steps 12 --json";
  };
  const v1::Result result =
      Program(absl::StrCat("mpirun", rank(10), " :", rank(150), " :", rank(10))).Result();
  ASSERT_EQ(result.runs_size(), 1);
  EXPECT_THAT(
      result.runs(0).warnings(),
      Contains(AllOf(Property(&v1::Warning::code, "straggler"),
                     Property(&v1::Warning::message, testing::StartsWith("worker 1 on ")))));
}

TEST_P(Ranks, ASecondExporterOnAPortIsRefusedAndTheFirstGoesOn) {
  const std::string address = FreeAddress();
  const std::string command =
      Train() + kForEver + " --workers 2 --baseline 100 --metrics-listen " + address;
  Program first(command);
  ASSERT_TRUE(first.AwaitMessage("samples/s")) << first.err();
  Program second(command);
  EXPECT_EQ(second.Wait(kTimeForRanks), 2);
  EXPECT_THAT(second.err(), HasSubstr("cannot listen on " + address));
  ExpectItStillRuns(first);
}

TEST_P(Ranks, ASecondRunInAFolderIsRefusedAndChangesNothing) {
  const std::string out = folder / "out";
  const auto files = [&] {
    std::map<std::string, std::filesystem::file_time_type> written;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(out)) {
      written[entry.path()] = entry.last_write_time();
    }
    return written;
  };
  const std::string flags = " --workers 2 --steps 2 --mode " + GetParam() + " --out " + out;
  RunOf("gradsync train --model mlp" + flags);
  const auto before = files();
  for (const char* command : {"train --model mlp", "compare --model mlp", "bench"}) {
    Program second(absl::StrCat("gradsync ", command, flags));
    EXPECT_EQ(second.Wait(kTimeForRanks), 2);
    EXPECT_THAT(second.err(), HasSubstr(out + " holds another run"));
  }
  EXPECT_EQ(files(), before);
}

TEST_P(Ranks, IgnoreProxies) {
  std::string proxies = "no_proxy= no_grpc_proxy= ";
  for (const char* name : {"http_proxy", "https_proxy", "grpc_proxy", "all_proxy", "HTTPS_PROXY"}) {
    absl::StrAppend(&proxies, name, "=http://", FreeAddress(), " ");
  }
  EXPECT_GT(RunOf(proxies + Train() + " --workers 2 --steps 3 --transport tcp").step_seconds(), 0);
}

TEST_P(Ranks, SumATensorOfOverTwoGibibytes) {
  Program job(OddJob("huge", /*ranks=*/2));
  EXPECT_EQ(job.Wait(), 0) << job.err();
  EXPECT_THAT(job.out(), AllOf(HasSubstr("rank 0: done"), HasSubstr("rank 1: done")));
}

INSTANTIATE_TEST_SUITE_P(Modes, Ranks, testing::Values("ps", "allreduce"),
                         [](const auto& mode) { return mode.param; });

TEST(Shards, ASecondOneOnAPortFailsTheJobAtItsStart) {
  const TempFolder folder;
  const std::string address = FreeAddress();
  const std::string coordinator = " --coordinator " + FreeAddress();
  Program first("gradsync server --listen " + address + coordinator);
  Program second("gradsync server --listen " + address + coordinator);
  Program worker("RANK=0 WORLD_SIZE=1 gradsync train --mode ps --servers 2 " +
                 SmallReplay(folder, absl::Milliseconds(20)) + coordinator);
  for (Program* program : {&worker, &first, &second}) {
    EXPECT_EQ(program->Wait(kTimeForRanks), 1);
    EXPECT_THAT(program->err(),
                ContainsRegex("server . on .* failed: cannot listen on " + address));
  }
}

}  // namespace

}  // namespace gradsync
