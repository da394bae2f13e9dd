#include <csignal>
#include <filesystem>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kLauncherWords[] = " train --";
constexpr char kEveryProcess[] = "";

// Signals the processes whose command lines hold `text`, once the job takes steps.
void SignalInTraining(Program& job, const std::string& text, int signal) {
  ASSERT_TRUE(job.AwaitMessage("samples/s")) << job.err();
  int signalled = 0;
  for (const auto& [pid, line] : job.Descendants()) {
    if (absl::StrContains(line, text)) signalled += kill(pid, signal) == 0;
  }
  ASSERT_GT(signalled, 0);
}

class StopSignal : public testing::TestWithParam<std::string> {
 protected:
  std::string EndlessReplay() const {
    return absl::StrCat("gradsync train --workers 2 --steps 100000000 --json --mode ", GetParam(),
                        " ", SmallReplay(folder, absl::Milliseconds(5)));
  }

  // Gives the number of steps that the job has taken in all.
  static int StepsOfStopped(Program& job) {
    const v1::Result result = job.Result(/*status=*/75);
    EXPECT_EQ(result.status(), "stopped");
    EXPECT_THAT(job.Leftovers(absl::Seconds(20)), IsEmpty());
    if (result.runs().empty()) return 0;
    EXPECT_GT(result.runs(0).samples_per_second(), 0) << "it was ended, and not stopped at a step";
    return result.runs(0).losses_size();
  }

  TempFolder folder;
};

TEST_P(StopSignal, ToTheLauncherARankOrEveryProcessLosesNoStepAndChangesNoBit) {
  const std::string train =
      "gradsync train --model mlp --workers 2 --optimizer adam --lr 0.001 --mode " + GetParam();
  const std::string resume = train + " --resume --out " + folder / "out";
  int steps = 0;
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
    const char* rank = signal == SIGINT ? "internal worker 0" : "internal worker 1";
    for (const char* target : {kLauncherWords, rank, kEveryProcess}) {
      SCOPED_TRACE(absl::StrCat("signal ", signal, " to '", target, "'"));
      Program job(resume + " --steps 100000000 --json");
      ASSERT_NO_FATAL_FAILURE(SignalInTraining(job, target, signal));
      const int before = std::exchange(steps, StepsOfStopped(job));
      ASSERT_GT(steps, before);
      EXPECT_TRUE(signal == SIGINT || !absl::StrContains(job.err(), "Ctrl-C")) << job.err();
      EXPECT_THAT(job.err(), HasSubstr("to continue, run the same command again"));
      ASSERT_TRUE(
          std::filesystem::exists(folder / absl::StrFormat("out/checkpoints/step-%010d", steps)));
    }
  }
  const std::string end = absl::StrCat(" --steps ", steps + 3);
  const v1::Run resumed = RunOf(resume + end);
  const v1::Run whole = RunOf(train + end);
  EXPECT_EQ(resumed.resumed_steps(), steps);
  EXPECT_THAT(resumed.losses(), ElementsAreArray(whole.losses()));
  ASSERT_EQ(whole.weight_digests_size(), 2);
  EXPECT_THAT(resumed.weight_digests(), ElementsAreArray(whole.weight_digests()));
}

TEST_P(StopSignal, ToAServerOrASupervisorStopsTheJobWithoutARestart) {
  const bool ps = GetParam() == "ps";
  Program job(absl::StrCat("gradsync train --model mlp --workers 2 --steps 100000000 --json ",
                           "--max-restarts 1 --out ", folder / "out", " --mode ", GetParam(),
                           ps ? " --servers 1" : ""));
  // The second also matches mpirun, which ignores it.
  SignalInTraining(job, ps ? "internal server 0" : "internal supervise", SIGTERM);
  EXPECT_GT(StepsOfStopped(job), 0);
  EXPECT_THAT(job.err(), HasSubstr("got SIGTERM"));
}

TEST_P(StopSignal, UnderNohupSighupIsIgnoredByEveryProcess) {
  Program job("nohup " + EndlessReplay());
  SignalInTraining(job, kEveryProcess, SIGHUP);
  SignalInTraining(job, "internal worker 1", SIGTERM);
  StepsOfStopped(job);
  EXPECT_THAT(job.err(), HasSubstr("got SIGTERM"));
  EXPECT_THAT(job.err(), testing::Not(HasSubstr("stopping within")));
}

TEST_P(StopSignal, ToAWorkerThatIsStartingEndsTheJob) {
  Program job(EndlessReplay());
  const pid_t worker = job.AwaitDescendant("internal worker 1");
  ASSERT_NE(worker, 0);
  kill(worker, SIGTERM);
  EXPECT_EQ(job.Wait(), 75) << job.err();
  EXPECT_THAT(job.Leftovers(absl::Seconds(20)), IsEmpty());
}

using StopSignalWithoutMpi = StopSignal;

TEST_F(StopSignalWithoutMpi, ToEveryProcessSavesWhatMpiWouldHaveComputed) {
  const std::string train = "gradsync train --model mlp --workers 2 --mode allreduce";
  const std::string resume = "GRADSYNC_MPIRUN=none " + train + " --resume --out " + folder / "out";
  Program job(resume + " --steps 100000000 --json");
  ASSERT_NO_FATAL_FAILURE(SignalInTraining(job, kEveryProcess, SIGTERM));
  const int steps = StepsOfStopped(job);
  const std::string end = absl::StrCat(" --steps ", steps + 3);
  const v1::Run resumed = RunOf(resume + end);
  const v1::Run whole = RunOf(train + end);
  EXPECT_EQ(resumed.resumed_steps(), steps);
  EXPECT_EQ(resumed.wire_library(), "gradsync");
  EXPECT_EQ(whole.wire_library(), "MPI");
  EXPECT_THAT(resumed.weight_digests(), ElementsAreArray(whole.weight_digests()));
}

INSTANTIATE_TEST_SUITE_P(Modes, StopSignal, testing::Values("ps", "allreduce"),
                         [](const auto& mode) { return mode.param; });

TEST(StopSignalToCompare, ReachingOneWorkerEndsTheSweepAndKeepsNoShortLaunch) {
  const TempFolder folder;
  Program job("gradsync compare --workers 2 --steps 100000000 --json " +
              SmallReplay(folder, absl::Milliseconds(5)));
  SignalInTraining(job, "internal worker 0", SIGHUP);
  const v1::Result result = job.Result(/*status=*/75);
  EXPECT_EQ(result.status(), "stopped");
  EXPECT_EQ(result.baseline().samples_per_second(), 0);
  for (const v1::Run& run : result.runs()) EXPECT_EQ(run.samples_per_second(), 0);
}

}  // namespace
}  // namespace gradsync
