// Needs a kernel that allows user namespaces. Links are slow and tensors small, so that only what
// physics forbids is asserted, and never a speed.

#include <unistd.h>

#include <csignal>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/shell.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Le;
using testing::SizeIs;

const std::string kReplay =
    "--profile vgg16-xeon6148 --step-time 300ms --link 10gbit --shrink 128 --workers 3 ";

TEST(Lab, NoRunBeatsItsLinksAndTheyCarryWhatItClaims) {
  const v1::Result result =
      Program("gradsync compare --servers colocated,1 --algorithm ring,mpi --steps 4 --json " +
              kReplay)
          .Result();
  ASSERT_THAT(result.runs(), SizeIs(4));
  for (const v1::Run& run : result.runs()) {
    SCOPED_TRACE(run.id());
    EXPECT_EQ(run.source(), "replayed");
    EXPECT_EQ(run.hosts(), 3 + run.servers());
    EXPECT_GT(run.step_seconds(), 0.98 * run.bound_seconds());
    EXPECT_THAT(run.losses(), IsEmpty());
    // With 3 ranks, stock MPI's load is uneven.
    if (run.algorithm() == "mpi") continue;
    EXPECT_THAT(1.0 * run.wire_bytes_per_step() / run.bytes_sent_per_step(),
                AllOf(Ge(1), Le(1.15)));
  }
  EXPECT_NEAR(result.runs(1).bytes_sent_per_step(), 553'430'176, 20'000);
  EXPECT_NEAR(result.runs(1).bound_seconds(), 3 * 0.463, 0.02);
  EXPECT_EQ(result.verdicts(0).link(), "10gbit");
}

TEST(Lab, AGraphsBoundaryCrossesTheLinksAndASwapLongerThanTheTimeoutIsNoFailure) {
  const TempFolder folder;
  const v1::Result result =
      Program("GRADSYNC_CACHE=" + folder / "cache" +
              " gradsync compare --model graphsage --nodes 4000 --hidden 64 --partition random "
              "--workers 2 --pipeline off,on --link 4mbit --timeout 2s --steps 3 --eval-every 3 "
              "--repeats 1 --json")
          .Result();
  ASSERT_THAT(result.runs(), SizeIs(4));
  for (const v1::Run& run : result.runs()) {
    SCOPED_TRACE(run.id());
    EXPECT_NEAR(run.boundary_bytes_per_step(), 2 * 2000 * 64 * 4, 2000);
    EXPECT_NEAR(run.bound_seconds(), run.bytes_sent_per_step() / (0.956 * 4e6 / 8), 0.1);
    EXPECT_GT(run.wire_bytes_per_step(), run.bytes_sent_per_step());
    for (const v1::Warning& warning : run.warnings())
      EXPECT_FALSE(absl::StartsWith(warning.code(), "link")) << warning.message();
  }
}

TEST(Lab, BenchSweepsLinksThatAreShapedInBothDirections) {
  // Only the server's incoming link can make two workers take twice as long as one would.
  const v1::Result result =
      Program(
          "gradsync bench --mode ps --workers 2 --servers 1 --link 100M,25MB/s --sizes 2MiB "
          "--steps 1 --json")
          .Result();
  ASSERT_THAT(result.runs(), SizeIs(2));
  EXPECT_EQ(result.runs(1).id(), "ps-2w-1s-200mbit-2MiB");
  EXPECT_GT(result.runs(0).seconds(), 2 * (2 << 20) / 12.5e6);
  EXPECT_GT(result.runs(1).seconds(), 2 * (2 << 20) / 25e6);
}

TEST(Lab, RealTrainingGivesTheSameWeightsAsOnLoopback) {
  const std::string train = "gradsync train --model mlp --workers 2 --steps 5 ";
  const std::string digest = RunOf(train).weight_digests(0);
  for (const char* mode : {"ps", "allreduce"}) {
    EXPECT_EQ(RunOf(absl::StrCat(train, "--link 1gbit --mode ", mode)).weight_digests(0), digest);
  }
}

TEST(Lab, AKilledWorkerIsNamedByItsHostAndRealPid) {
  for (const char* mode : {"ps", "allreduce"}) {
    Program job(absl::StrCat("gradsync train --steps 100000 --mode ", mode, " ", kReplay));
    ASSERT_TRUE(job.AwaitMessage("samples/s")) << job.err();
    const pid_t victim = job.AwaitDescendant("internal worker 2");
    ASSERT_NE(victim, 0);
    kill(victim, SIGKILL);
    EXPECT_EQ(job.Wait(), 1);
    EXPECT_THAT(job.err(),
                HasSubstr(absl::StrCat("worker 2 on host2 (pid ", victim, ") was killed")));
    EXPECT_THAT(job.Leftovers(absl::Seconds(10)), IsEmpty());
  }
}

// Both still reach the coordinator, and host1.
TEST(Lab, TwoHostsThatCannotTalkAreNamed) {
  for (const char* mode : {"ps", "allreduce"}) {
    Program job(
        absl::StrCat("gradsync train --profile resnet50 --step-time 200ms --link 10gbit --workers "
                     "3 --steps 100000 --timeout 3s --mode ",
                     mode));
    ASSERT_TRUE(job.AwaitMessage("samples/s")) << job.err();
    // Finds the first of the two processes that hold the lab.
    pid_t keeper = 0;
    for (const auto& [pid, line] : job.Descendants()) {
      if (keeper == 0 && absl::StrContains(line, "internal lab")) keeper = pid;
    }
    for (const char* port : {"host0", "host2"}) {
      Program cut(absl::StrCat("PATH=$PATH:/usr/sbin gradsync internal enter ", keeper,
                               " switch bridge link set isolated on dev ", port));
      ASSERT_EQ(cut.Wait(), 0) << cut.err();
    }
    EXPECT_EQ(job.Wait(absl::Seconds(30)), 1);
    EXPECT_THAT(job.err(), testing::ContainsRegex(
                               "worker [02] on host[02] .* cannot reach worker [02] on host[02]"));
    EXPECT_THAT(job.Leftovers(absl::Seconds(10)), IsEmpty());
  }
}

// A push-pull takes twice the timeout.
TEST(Lab, ASlowLinkIsNoFailure) {
  for (const char* mode : {"ps", "allreduce"}) {
    const v1::Run run = RunOf(absl::StrCat(
        "gradsync bench --workers 2 --link 1mbit --sizes 512KiB --steps 1 --timeout 2s --mode ",
        mode));
    EXPECT_GT(run.seconds(), 4);
  }
}

// The namespaces are held by processes alone, so they go with the last one.
TEST(Lab, NeedsNoRootAndLeavesNothingAfterSigkill) {
  // In a user namespace of its own, without capabilities, even root is an ordinary user.
  const std::string as_user = "unshare --map-user=1000 --map-group=1000 ";
  for (const char* mode : {"ps", "allreduce"}) {
    Program job(absl::StrCat(geteuid() == 0 ? as_user : "", "gradsync train --steps 100000 --mode ",
                             mode, " ", kReplay));
    ASSERT_TRUE(job.AwaitMessage("samples/s")) << job.err();
    kill(job.pid(), SIGKILL);
    EXPECT_THAT(job.Leftovers(absl::Seconds(20)), IsEmpty());
  }
}

TEST(Lab, ASignalToEveryProcessStopsAtAStep) {
  const TempFolder folder;
  for (const char* mode : {"ps", "allreduce"}) {
    Program job(absl::StrCat("gradsync train --link 1gbit --workers 2 --steps 100000 --json ",
                             SmallReplay(folder, absl::Milliseconds(20)), " --mode ", mode));
    ASSERT_TRUE(job.AwaitMessage("samples/s")) << job.err();
    for (const auto& [pid, line] : job.Descendants()) kill(pid, SIGTERM);
    const v1::Result result = job.Result(/*status=*/75);
    ASSERT_THAT(result.runs(), SizeIs(1));
    EXPECT_GT(result.runs(0).samples_per_second(), 0);
    EXPECT_THAT(job.Leftovers(absl::Seconds(20)), IsEmpty());
  }
}

// mpirun needs a real network for other hosts, so a lab stands in for the cluster and for ssh.
TEST(Hostfile, BothModesRunAcrossHosts) {
  Program lab("sh -c 'exec \"$@\" >&2' - gradsync internal lab 3 100000000");
  ASSERT_TRUE(lab.AwaitMessage("ready"));
  const std::string enter =
      ShellLine({GRADSYNC_PROGRAM, "internal", "enter", absl::StrCat(lab.pid())});
  const TempFolder folder;
  // Like ssh, it passes its input on.
  const std::string ssh =
      folder.Write("ssh", absl::StrCat("#!/bin/sh\nSSH_CONNECTION=198.18.0.1 exec ", enter,
                                       R"sh( $1 sh -c 'echo "$0" | sh -c "$1"' "$(cat)" "$2")sh"));
  const std::string train = absl::StrCat(
      "GRADSYNC_SSH=", ssh, " ", enter, " switch gradsync train --model mlp --steps 5 --hostfile ",
      folder.Write("hosts", "host0:2\nhost1\nhost2 role=server\n"));
  for (const auto& [flags, hosts] :
       {std::pair{" --mode allreduce", 2}, {" --mode ps --servers 1", 3}}) {
    const v1::Run run = RunOf(train + flags);
    EXPECT_THAT(run.weight_digests(), SizeIs(3));
    EXPECT_EQ(run.hosts(), hosts);
  }
}

TEST(Lab, WhereNamespacesAreForbiddenItSaysWhatToChange) {
  Program job(
      "unshare --map-root-user sh -c 'echo 0 >/proc/sys/user/max_user_namespaces && exec \"$@\"' - "
      "gradsync bench --link 1gbit");
  EXPECT_EQ(job.Wait(), 2);
  EXPECT_THAT(job.err(), HasSubstr("sysctl user.max_user_namespaces"));
}

}  // namespace

}  // namespace gradsync
