#include <csignal>
#include <deque>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/address.h"
#include "base/clock.h"
#include "base/shell.h"
#include "base/socket.h"
#include "control/tracker/protocol.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// Generous, since a loaded machine must not fail a test.
constexpr absl::Duration kTimeForNodes = absl::Seconds(20);

class Tracked : public testing::Test {
 protected:
  void StartTracker(const std::string& flags = "", const std::string& prefix = "") {
    tracker.emplace(absl::StrCat(prefix, "gradsync tracker --listen ", address, " ", flags));
    ASSERT_TRUE(tracker->AwaitMessage("tracking at " + address)) << tracker->err();
  }

  // The first `count` of a job's ranks.
  std::deque<Program> StartRanks(const std::string& program, int count, int workers,
                                 const std::string& arguments = "") const {
    std::deque<Program> ranks;
    for (int rank = 0; rank < count; ++rank) {
      ranks.emplace_back(absl::StrCat("RANK=", rank, " WORLD_SIZE=", workers, " ",
                                      ShellLine({program}), " ", address, " ", arguments));
    }
    return ranks;
  }

  static void ExpectAverage(std::deque<Program> three) {
    for (Program& rank : three) {
      EXPECT_EQ(rank.Wait(kTimeForNodes), 0) << rank.err();
      EXPECT_EQ(rank.out(), "1 10 100\n");
    }
  }

  // Of five on one host, rank 0 is the root, rank 1 an inner node and rank 4 a leaf.
  std::deque<Program> StartEndlessJob(const std::string& timeout) const {
    std::deque<Program> ranks = StartRanks(GRADSYNC_ENDLESS_RANK, 5, 5, timeout);
    for (Program& rank : ranks) EXPECT_TRUE(rank.AwaitMessage("summing")) << rank.err();
    return ranks;
  }

  static void Strike(std::deque<Program> ranks, int victim, int signal, const std::string& report) {
    const pid_t pid = ranks[victim].pid();
    kill(pid, signal);
    for (Program& rank : ranks) {
      if (rank.pid() == pid) continue;
      EXPECT_EQ(rank.Wait(kTimeForNodes), 1);
      EXPECT_THAT(rank.err(), ContainsRegex(absl::StrCat("worker ", victim, " on .+ .pid ", pid,
                                                         ". ", report)));
    }
  }

  Socket Call(const std::string& words) const {
    const Address parsed = ParseAddress(address).value();
    Socket socket =
        Socket::Connect(Resolve(parsed.host, parsed.port).value(), 0, Now() + kTimeForNodes)
            .value();
    EXPECT_OK(socket.WriteAll(words, Now() + kTimeForNodes));
    return socket;
  }

  const std::string address = FreeAddress();
  std::optional<Program> tracker;
};

TEST_F(Tracked, TheExampleAveragesThoughTheTrackerComesLast) {
  std::deque<Program> ranks = StartRanks(GRADSYNC_AVERAGE, 3, 3);
  absl::SleepFor(absl::Milliseconds(300));
  StartTracker();
  ExpectAverage(std::move(ranks));
}

TEST_F(Tracked, ASignalEndsTheTrackerCleanlyAndFreesItsPort) {
  for (const int signal : {SIGINT, SIGTERM}) {
    StartTracker();
    const Socket waiting = Call(NodeClaim{5, 2, 0}.Encode());
    ASSERT_OK(waiting.ReadAll(4, Now() + kTimeForNodes).status());
    kill(tracker->pid(), signal);
    EXPECT_EQ(tracker->Wait(kTimeForNodes), 0) << tracker->err();
  }
}

TEST_F(Tracked, APortThatIsTakenIsBadUsage) {
  StartTracker();
  Program second("gradsync tracker --listen " + address);
  EXPECT_EQ(second.Wait(kTimeForNodes), 2);
  EXPECT_THAT(second.err(), HasSubstr("cannot listen on " + address));
}

TEST_F(Tracked, ClientsThatCloseEarlyStallOrSendRubbishHarmNoJob) {
  StartTracker();
  const std::string claim = NodeClaim{1, 3, 0}.Encode();
  for (const size_t bytes : {0, 8, 23, 24}) Call(claim.substr(0, bytes));
  ASSERT_TRUE(tracker->AwaitMessage("job 1 lacked nodes 1, 2 when node 0"));
  const Socket rubbish = Call("GET /health HTTP/1.1\r\nHost: tracker\r\n\r\n");
  ASSERT_TRUE(tracker->AwaitMessage("refused"));
  const Socket stalled = Call(claim.substr(0, 10));
  const Socket without_port = Call(NodeClaim{2, 1, 0}.Encode());
  ExpectAverage(StartRanks(GRADSYNC_AVERAGE, 3, 3));
}

TEST_F(Tracked, MoreIdleConnectionsThanDescriptorsHarmNoJob) {
  StartTracker("", R"(sh -c 'ulimit -n 40 && exec "$@"' sh )");
  EXPECT_THAT(tracker->err(), HasSubstr("up to 24 clients"));
  std::vector<Socket> idle(100);
  for (Socket& socket : idle) socket = Call("");
  ExpectAverage(StartRanks(GRADSYNC_AVERAGE, 3, 3));
}

TEST_F(Tracked, AHalfFormedJobExpiresAndFreesItsId) {
  StartTracker("--timeout 2s");
  std::deque<Program> alone = StartRanks(GRADSYNC_AVERAGE, 1, 4);
  EXPECT_EQ(alone[0].Wait(kTimeForNodes), 1);
  EXPECT_THAT(alone[0].err(), HasSubstr("hung up before job 1 was whole"));
  EXPECT_THAT(tracker->err(), HasSubstr("job 1 expired after 2s without nodes 1, 2, 3"));
  std::deque<Program> whole = StartRanks(GRADSYNC_AVERAGE, 1, 1);
  EXPECT_EQ(whole[0].Wait(kTimeForNodes), 0) << whole[0].err();
}

TEST_F(Tracked, AKilledRankIsNamedByAllOthers) {
  StartTracker();
  for (const int victim : {0, 1, 4}) Strike(StartEndlessJob("60s"), victim, SIGKILL, "died");
}

TEST_F(Tracked, AFrozenRankIsNamedByAllOthers) {
  StartTracker();
  for (const int victim : {0, 1}) {
    Strike(StartEndlessJob("3s"), victim, SIGSTOP, "has been silent for 3s");
  }
}

TEST_F(Tracked, AJobOutlivesItsTrackerAndASuspension) {
  StartTracker();
  std::deque<Program> ranks = StartEndlessJob("2s");
  tracker.reset();
  for (const Program& rank : ranks) kill(rank.pid(), SIGSTOP);
  absl::SleepFor(absl::Milliseconds(2500));
  for (const Program& rank : ranks) kill(rank.pid(), SIGCONT);
  EXPECT_EQ(ranks[0].Wait(absl::Seconds(1)), -1) << ranks[0].err();
  Strike(std::move(ranks), 2, SIGKILL, "died");
}

}  // namespace
}  // namespace gradsync
