// Kills or freezes one process of a job, at a moment that a seed chooses. SOAK_STRIKES sets how
// many seeds are tried, and SOAK_SEED the first.

#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <random>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::ContainsRegex;
using testing::IsEmpty;

constexpr absl::Duration kTimeout = absl::Seconds(2);
constexpr absl::Duration kStep = absl::Milliseconds(20);
constexpr int kStepsToTheEnd = 20;

int Setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

// The short soak of the test suite may share its machine, so it is not held to the promised times.
absl::Duration Slack() { return absl::Seconds(std::getenv("SOAK_STRIKES") == nullptr ? 15 : 0); }

enum class Role { kWorker, kSupervisor, kServer, kMpirun, kLauncher };
enum class Phase { kStart, kSteps, kEnd };

struct Strike {
  // Eight seeds in a row have each kind of victim, both killed and frozen.
  explicit Strike(int seed) : signal(seed % 2 == 0 ? SIGKILL : SIGSTOP) {
    std::mt19937 random(seed);
    const auto fraction = [&] { return static_cast<double>(random()) / std::mt19937::max(); };
    const bool allreduce = random() % 2 == 0;
    role = std::array{Role::kWorker, Role::kSupervisor, allreduce ? Role::kMpirun : Role::kServer,
                      Role::kLauncher}[seed / 2 % 4];
    const int workers = 2 + static_cast<int>(random() % 2);
    const int servers = role == Role::kServer ? 2 : static_cast<int>(random() % 2);
    member = role == Role::kServer ? absl::StrCat("server ", random() % servers)
                                   : absl::StrCat("worker ", random() % workers);
    phase = static_cast<Phase>(random() % 3);
    flags = absl::StrFormat("--workers %d --steps %d --mode %s", workers,
                            phase == Phase::kEnd ? kStepsToTheEnd : 100'000'000,
                            allreduce ? "allreduce" : "ps");
    if (!allreduce && servers > 0) absl::StrAppend(&flags, " --servers ", servers);
    const double share = fraction();
    // Most of a start's stages are early and brief.
    delay = phase == Phase::kStart   ? share * share * share * absl::Milliseconds(400)
            : phase == Phase::kSteps ? share * absl::Milliseconds(500)
                                     : (kStepsToTheEnd - 7 + 8 * share) * kStep;
  }

  std::string ToString() const {
    constexpr std::array kRoles = {"", "the parent of ", "", "mpirun", "the launcher"};
    return absl::StrFormat("%s %s%s %dms after %s, in %s", signal == SIGKILL ? "kill" : "freeze",
                           kRoles[static_cast<int>(role)], role < Role::kMpirun ? member : "",
                           absl::ToInt64Milliseconds(delay),
                           phase == Phase::kStart ? "its start" : "the first step", flags);
  }

  int signal;
  Role role;
  std::string member;  // The victim, or the process by which it is found.
  Phase phase;
  absl::Duration delay;
  std::string flags;
};

pid_t ParentOf(pid_t pid) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  for (std::string word; status >> word && word != "PPid:";) continue;
  pid_t parent = 0;
  status >> parent;
  return parent;
}

pid_t AwaitVictim(const Strike& strike, const Program& job) {
  if (strike.role == Role::kMpirun || strike.role == Role::kLauncher) {
    pid_t starter = job.AwaitDescendant("internal supervise");
    while (starter != 0 && ParentOf(starter) != job.pid()) starter = ParentOf(starter);
    return strike.role == Role::kMpirun ? starter : job.pid();
  }
  const pid_t member = job.AwaitDescendant("internal " + strike.member);
  return strike.role == Role::kSupervisor ? ParentOf(member) : member;
}

// What the job's error must say.
std::string Blame(const Strike& strike, pid_t victim) {
  const std::string fate =
      strike.signal == SIGKILL ? "was killed by signal 9" : "has been (silent|stopped) for 2s";
  switch (strike.role) {
    case Role::kLauncher:
      return absl::StrCat("the launcher on [^ ]+ .pid ", victim, ". was frozen");
    case Role::kMpirun:
      return "mpirun " + fate;
    case Role::kSupervisor:
      // Its child dies with it. Only a launcher that is its parent learns of the signal.
      return absl::StrCat("(the parent of )?", strike.member, " on [^,]+ (", fate,
                          strike.signal == SIGKILL ? "|died or lost its connection)" : ")");
    default:
      return absl::StrCat(strike.member, " on [^ ]+ .pid ", victim, ". ", fate);
  }
}

// A frozen launcher can say nothing, so it is let go once the others have given up.
void ThawOnceAlone(const Program& job, absl::Time deadline) {
  while (job.Descendants().size() > 1 && Now() < deadline) absl::SleepFor(absl::Milliseconds(50));
  EXPECT_THAT(job.Descendants(), testing::ElementsAre(testing::Key(job.pid())));
  kill(job.pid(), SIGCONT);
}

void ExpectACleanEnd(const Strike& strike, pid_t victim, Program& job) {
  const absl::Time struck = Now();
  absl::Time deadline = struck + absl::Seconds(5) + Slack() +
                        (strike.signal == SIGSTOP ? kTimeout : absl::ZeroDuration());
  if (victim == job.pid() && strike.signal == SIGSTOP) {
    ThawOnceAlone(job, deadline);
    deadline = Now() + absl::Seconds(5) + Slack();
  }
  const int status = job.Wait(deadline - Now());
  const std::map<pid_t, std::string> leftovers = job.Leftovers(deadline - Now());
  EXPECT_THAT(leftovers, IsEmpty()) << job.err();
  for (const auto& [pid, line] : leftovers) kill(pid, SIGKILL);
  std::cout << absl::StrFormat("%s: status %d after %.2f s\n", strike.ToString(), status,
                               SecondsSince(struck));

  if (victim == job.pid() && strike.signal == SIGKILL) return;
  if (strike.phase == Phase::kEnd && status == 0) {
    EXPECT_GT(job.Result().runs(0).samples_per_second(), 0);  // The work was done by then.
    return;
  }
  EXPECT_EQ(status, 1);
  EXPECT_THAT(job.err(), ContainsRegex(" failed: " + Blame(strike, victim)));
}

class Soak : public testing::TestWithParam<int> {};

TEST_P(Soak, TheJobEndsInTimeWithTheRightNameAndLeavesNothing) {
  const TempFolder folder;
  // If the victim has ended by then, or is in the middle of an exec, the strike is made again
  // sooner.
  for (Strike strike(GetParam()); !HasFailure(); strike.delay *= 0.95) {
    Program job(absl::StrCat("gradsync train --json --timeout ", absl::FormatDuration(kTimeout),
                             " ", SmallReplay(folder, kStep), " ", strike.flags));
    const pid_t victim = AwaitVictim(strike, job);
    ASSERT_TRUE(strike.phase == Phase::kStart || job.AwaitMessage("samples/s")) << job.err();
    absl::SleepFor(strike.delay);
    if (job.Descendants().contains(victim) && kill(victim, strike.signal) == 0) {
      return ExpectACleanEnd(strike, victim, job);
    }
    EXPECT_LE(job.Wait(absl::Seconds(1)), 0) << "it failed by itself: " << job.err();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Soak,
                         testing::Range(Setting("SOAK_SEED", 0),
                                        Setting("SOAK_SEED", 0) + Setting("SOAK_STRIKES", 8)),
                         testing::PrintToStringParamName());

}  // namespace

}  // namespace gradsync
