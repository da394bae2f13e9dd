#include "control/job_state.h"

#include <google/protobuf/text_format.h>

#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/version.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

// Two workers and a server. Connections 0 and 1 are the workers', 2 the server's, and 10 more
// their supervisors'.
class JobStateTest : public testing::Test, private JobState::Output {
 protected:
  void Say(JobState::Connection from, const std::string& text) {
    v1::ToCoordinator message;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
    state.Receive(from, message);
  }

  void Hello(JobState::Connection from, const std::string& fields) {
    Say(from, absl::StrFormat("hello { version: '%s' host: 'h%d' pid: 7 %s }", Version(), from % 10,
                              fields));
  }

  void JoinAll() {
    Hello(0, "index: 0 cpus: 0");
    Hello(1, "index: 1 cpus: 1 cpus: 2");
    Hello(2, "server: true cpus: 0");
    Hello(10, "index: 0 supervisor: true");
    Hello(11, "index: 1 supervisor: true");
  }

  void Pass(int seconds, const std::vector<JobState::Connection>& alive) {
    for (int i = 0; i < 10 * seconds; ++i) {
      for (const JobState::Connection from : alive) Say(from, "");
      state.Advance(absl::Milliseconds(100));
    }
  }

  absl::Status Outcome() { return state.outcome().value_or(absl::UnknownError("still running")); }

  std::map<JobState::Connection, v1::FromCoordinator> last;
  std::map<JobState::Connection, absl::Status> refusals;
  std::vector<std::string> warnings;
  JobState state{{.workers = 2, .servers = 1, .timeout = absl::Seconds(20)}, *this};

 private:
  void Send(JobState::Connection to, const v1::FromCoordinator& message) override {
    if (message.kind_case() != v1::FromCoordinator::KIND_NOT_SET) last[to] = message;
  }
  void Refuse(JobState::Connection connection, const absl::Status& reason) override {
    refusals[connection] = reason;
  }
  void Warn(const std::string& message) override { warnings.push_back(message); }
};

TEST_F(JobStateTest, AnAddressThatDoesNotAnswerNamesThePairOnlyIfItIsAMembers) {
  Hello(0, "index: 0");
  Hello(1, "index: 1");
  Hello(2, "server: true addresses: '198.18.0.4'");
  Say(1, "unreachable: '198.18.0.9'");
  Pass(3, {0, 1, 2});
  EXPECT_THAT(Outcome(), FailsWith("still running"));
  Say(1, "unreachable: '198.18.0.4'");
  Pass(3, {0, 1, 2});
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) cannot reach server 0 on h2"));
}

TEST_F(JobStateTest, WorkersThatAllWaitAreNotDeadlockedWhileAResultIsOnItsWay) {
  JoinAll();
  Say(0, "quiet { blocked: true keys { name: 'w' submitted: 2 started: 2 finished: 1 } }");
  Say(1, "quiet { blocked: true keys { name: 'w' submitted: 1 started: 1 finished: 0 } }");
  Pass(60, {0, 1, 2});
  EXPECT_THAT(warnings, testing::IsEmpty());
  Say(1, "quiet { keys { name: 'w' submitted: 1 started: 1 finished: 1 } }");
  Pass(60, {0, 1, 2});
  EXPECT_EQ(warnings.size(), 1);
  EXPECT_THAT(Outcome(), FailsWith("still running"));
  Say(1, "quiet { blocked: true keys { name: 'w' submitted: 1 started: 1 finished: 1 } }");
  Pass(11, {0, 1, 2});
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) has not submitted key 'w'"));
}

TEST_F(JobStateTest, EndsWellOnceAllWorkersLeave) {
  JoinAll();
  Pass(100, {0, 1, 2});
  Say(1, "leave { operations: 5 }");
  EXPECT_EQ(last[0].peer_left().operations(), 5);
  EXPECT_THAT(Outcome(), FailsWith("still running"));
  Say(0, "leave {}");
  state.Closed(0);
  Pass(1, {});
  EXPECT_OK(Outcome());
  EXPECT_TRUE(last[2].has_end());
}

TEST_F(JobStateTest, ADepartureIsAnnouncedOnlyIfItIsTheEarliestSinceAllPreparedToLeave) {
  JoinAll();
  Say(1, "prepare_to_leave { operations: 5 }");
  Say(1, "prepare_to_leave { operations: 6 }");
  EXPECT_EQ(last[0].peer_left().operations(), 5);
  Say(1, "prepare_to_leave { operations: 4 }");
  EXPECT_EQ(last[0].peer_left().operations(), 4);
  Say(0, "prepare_to_leave { operations: 4 }");
  Say(1, "leave { operations: 7 }");
  EXPECT_EQ(last[0].peer_left().operations(), 7);
}

TEST_F(JobStateTest, AStopSignalEndsAJobWhoseWorkersDoNotPoll) {
  JoinAll();
  Say(11, "stop_signal: 15");
  EXPECT_TRUE(absl::IsCancelled(Outcome()));
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) got SIGTERM"));
}

TEST_F(JobStateTest, AStopSignalAsksWorkersThatPollAndGivesThemTime) {
  JoinAll();
  Say(0, "can_stop: true");
  Say(2, "stop_signal: 1");
  Say(1, "stop_signal: 1");
  EXPECT_TRUE(last[0].stop() && last[1].stop());
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("server 0 on h2")));
  Pass(100, {0, 1, 2});
  EXPECT_THAT(Outcome(), FailsWith("still running"));
  Say(0, "leave {}");
  Say(1, "leave {}");
  EXPECT_OK(Outcome());
  EXPECT_TRUE(state.Stop(absl::CancelledError("again"))) << "a script may still be saving";
}

TEST_F(JobStateTest, AFailureWhileStoppingIsStillAFailure) {
  JoinAll();
  Say(0, "can_stop: true");
  EXPECT_TRUE(state.Stop(absl::CancelledError("stopped")));
  Say(0, "failure { status { code: 8 message: 'the disk is full' } }");
  EXPECT_TRUE(absl::IsResourceExhausted(Outcome()));
}

TEST_F(JobStateTest, ProgramsThatLeftWithoutStoppingAreNotWaitedFor) {
  JoinAll();
  Say(0, "can_stop: true");
  Say(0, "leave {}");
  Say(1, "leave {}");
  EXPECT_FALSE(state.Stop(absl::CancelledError("stopped")));
}

TEST_F(JobStateTest, RosterSaysWhoHasACpuToItself) {
  JoinAll();
  Say(0, "ready {}");
  Say(1, "ready {}");
  EXPECT_FALSE(last[0].has_roster());
  Say(2, "ready { shard { tcp: 'h2:1' } }");
  EXPECT_EQ(last[0].roster().shards(0).tcp(), "h2:1");
  EXPECT_THAT(last[0].roster().machine_cpus(), testing::ElementsAre(0, 1, 2));
  EXPECT_FALSE(last[0].roster().own_cpu());
  EXPECT_TRUE(last[1].roster().own_cpu());
}

TEST_F(JobStateTest, RefusesStrangersAndGoesOn) {
  JoinAll();
  Hello(3, "index: 1");
  Hello(4, "index: 2");
  Hello(5, "server: true");
  Say(6, "hello { version: '0.0.0' server: true }");
  EXPECT_THAT(refusals[3], FailsWith("worker 1 on h1 (pid 7) has already joined"));
  EXPECT_THAT(refusals[4], FailsWith("no place for worker 2"));
  EXPECT_THAT(refusals[5], FailsWith("no place for dedicated server 1"));
  EXPECT_THAT(refusals[6], FailsWith("this is gradsync 0.0.0"));
  state.Closed(3);
  Pass(5, {0, 1, 2});
  EXPECT_THAT(Outcome(), FailsWith("still running"));
}

TEST_F(JobStateTest, BlamesTheKilledProcessEvenIfItsPeerIsHeardFirst) {
  JoinAll();
  Say(0, "failure { status { code: 14 message: 'stream broke' } peer_may_have_died: true }");
  state.Closed(0);
  Say(10, "exit { code: 1 }");
  Say(11, "exit { signal: 9 }");
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) was killed by signal 9"));
}

TEST_F(JobStateTest, BlamesALostStreamRatherThanThePeersError) {
  JoinAll();
  Say(0, "failure { status { code: 14 message: 'stream broke' } peer_may_have_died: true }");
  state.Closed(2);
  Pass(1, {0, 1});
  EXPECT_THAT(Outcome(), FailsWith("server 0 on h2 (pid 7) died or lost its connection"));
}

TEST_F(JobStateTest, APeersErrorIsTheCauseIfNobodyDied) {
  JoinAll();
  Say(0, "failure { status { code: 14 message: 'stream broke' } peer_may_have_died: true }");
  Pass(2, {0, 1, 2});
  EXPECT_THAT(Outcome(), FailsWith("worker 0 on h0 (pid 7) failed: stream broke"));
}

class NcclAbort : public JobStateTest {
 protected:
  // Both workers use NCCL, the job fails, and only worker 0 has stopped.
  void SetUp() override {
    JoinAll();
    Say(0, "uses_nccl: true");
    Say(1, "uses_nccl: true");
    Say(0, "uses_nccl: false");
    state.Fail(absl::InternalError("broken"));
    Pass(30, {0, 1});
    ASSERT_TRUE(last[0].has_end());
  }
};

TEST_F(NcclAbort, IsAllowedOnceEveryWorkerHasStopped) {
  Say(1, "uses_nccl: false");
  Pass(1, {0, 1});
  EXPECT_TRUE(last[0].may_abort_nccl() && last[1].may_abort_nccl());
}

TEST_F(NcclAbort, DoesNotWaitForAWorkerThatDied) {
  state.Closed(1);
  Pass(1, {0});
  EXPECT_TRUE(last[0].may_abort_nccl());
}

TEST_F(NcclAbort, WaitsForASilentWorkerOnlyForTheTimeout) {
  Pass(19, {0});
  EXPECT_FALSE(last[0].may_abort_nccl());
  Pass(2, {0});
  EXPECT_TRUE(last[0].may_abort_nccl());
}

TEST_F(JobStateTest, AWorkerWithoutNcclDoesNotHoldUpTheAbort) {
  JoinAll();
  Say(0, "uses_nccl: true");
  Say(0, "uses_nccl: false");
  Pass(1, {0, 1, 2});
  EXPECT_FALSE(last[0].may_abort_nccl());
  state.Fail(absl::InternalError("broken"));
  Pass(1, {0, 1, 2});
  EXPECT_TRUE(last[0].may_abort_nccl());
}

TEST_F(JobStateTest, NamesTheSilentProcess) {
  JoinAll();
  Pass(21, {0, 2, 11});
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) has been silent for 20s"));
}

TEST_F(JobStateTest, NamesThoseWhoNeverJoin) {
  Hello(0, "index: 0");
  Pass(21, {0});
  EXPECT_THAT(Outcome(), FailsWith("worker 1, server 0 did not join within 20s"));
}

TEST_F(JobStateTest, NobodyWaitsInInitForARankThatLeft) {
  JoinAll();
  Say(0, "claims { claims: 'w' }");
  Say(1, "leave {}");
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) left the job while rank 0 waits"));
}

TEST_F(JobStateTest, AWorkerThatPreparesToLeaveCountsAsGoneUntilAllDo) {
  JoinAll();
  Say(1, "prepare_to_leave { operations: 5 }");
  EXPECT_EQ(last[0].peer_left().operations(), 5);
  Say(0, "quiet { keys { name: 'w' submitted: 5 started: 5 finished: 5 } }");
  Say(1, "quiet { keys { name: 'w' submitted: 5 started: 5 finished: 5 } }");
  Pass(100, {0, 1, 2});
  EXPECT_THAT(warnings, testing::IsEmpty());
  EXPECT_FALSE(last[1].has_agreement());
  Say(0, "prepare_to_leave { operations: 5 }");
  EXPECT_TRUE(last[0].has_agreement() && last[1].has_agreement());
  Say(0, "leave { operations: 6 }");
  EXPECT_THAT(Outcome(), FailsWith("still running"));
  Say(1, "leave { operations: 6 }");
  EXPECT_OK(Outcome());
}

TEST_F(JobStateTest, NobodyWaitsInInitForARankThatPreparesToLeave) {
  JoinAll();
  Say(1, "prepare_to_leave {}");
  Say(0, "claims { claims: 'w' }");
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) left the job while rank 0 waits"));
}

TEST_F(JobStateTest, NobodyPreparesToLeaveWithARankThatLeft) {
  JoinAll();
  Say(0, "prepare_to_leave {}");
  Say(1, "leave {}");
  EXPECT_THAT(Outcome(), FailsWith("worker 1 on h1 (pid 7) left the job while rank 0 waits"));
}

}  // namespace

}  // namespace gradsync
