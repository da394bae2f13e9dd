// Jobs in a lab of hosts and racks.

#include <csignal>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;
using testing::SizeIs;

TEST(Layout, EveryPathLearnsAsOneWorkerWithTheWholeBatch) {
  const std::string train = "gradsync train --model mlp --steps 20 --lr 0.05 ";
  for (const auto& [workers, layout] : {std::pair(4, ""), {5, " --hosts-per-rack 2"}}) {
    const v1::Run alone = RunOf(absl::StrCat(train, "--workers 1 --batch-size ", 8 * workers));
    for (const char* path : {"--algorithm multiring", "--algorithm tree", "--mode ps",
                             "--mode ps --servers 3 --deterministic"}) {
      const std::string flags =
          absl::StrCat("--workers ", workers, " --batch-size 8 --link 10gbit --workers-per-host 2 ",
                       path, layout);
      const v1::Run run = RunOf(train + flags);
      EXPECT_THAT(run.losses(), Pointwise(DoubleNear(1e-4), alone.losses())) << flags;
      ASSERT_THAT(run.weight_digests(), SizeIs(workers)) << flags;
      EXPECT_THAT(run.weight_digests(), Each(run.weight_digests(0))) << flags;
      EXPECT_EQ(run.worker_hosts(), (workers + 1) / 2);
    }
  }
}

TEST(Layout, OneCopyLeavesEachHost) {
  const v1::Result result =
      Program(
          "gradsync bench --workers 6 --workers-per-host 3 --link 1gbit --sizes 6MiB --steps 1 "
          "--servers colocated,1 --algorithm auto,ring --json")
          .Result();
  ASSERT_THAT(result.runs(), SizeIs(4));
  for (const v1::Run& run : result.runs()) {
    const double copies = run.algorithm() == "ring" ? 10.0 / 6 : 1;
    EXPECT_NEAR(1.0 * run.wire_bytes_per_step() / run.bytes(), 1.05 * copies, 0.1) << run.id();
  }
  EXPECT_EQ(result.runs(2).algorithm(), "multiring");
}

TEST(Layout, ARacksHostsShareItsUplink) {
  const v1::Result result =
      Program(
          "gradsync bench --workers 4 --hosts-per-rack 2 --link 10gbit --uplink 100mbit "
          "--sizes 2MiB --steps 1 --json")
          .Result();
  ASSERT_THAT(result.runs(), SizeIs(2));
  for (const v1::Run& run : result.runs()) {
    EXPECT_GT(run.bound_seconds(), (run.mode() == "ps" ? 2 : 1) * (2 << 20) / 12.5e6);
    EXPECT_GT(run.seconds(), run.bound_seconds());
  }
  EXPECT_EQ(result.runs(1).algorithm(), "multiring");
}

// The other ranks of its host lose the rank that sends their sums.
TEST(Layout, AKilledOrFrozenWorkerIsNamedAndNotItsHostsOthers) {
  const TempFolder folder;
  for (const char* path : {"--mode ps", "--algorithm multiring"}) {
    for (const auto& [signal, report] :
         {std::pair(SIGKILL, "was killed"), {SIGSTOP, "has been silent"}}) {
      Program job(
          absl::StrCat("gradsync train --workers 5 --workers-per-host 2 --link 1gbit --timeout 3s "
                       "--steps 100000000 ",
                       SmallReplay(folder, absl::Milliseconds(20)), " ", path));
      ASSERT_TRUE(job.AwaitMessage("samples/s")) << job.err();
      const pid_t victim = job.AwaitDescendant("internal worker 3");
      ASSERT_NE(victim, 0);
      kill(victim, signal);
      EXPECT_EQ(job.Wait(absl::Seconds(30)), 1);
      EXPECT_THAT(job.err(),
                  HasSubstr(absl::StrCat("worker 3 on host1 (pid ", victim, ") ", report)));
      EXPECT_THAT(job.Leftovers(absl::Seconds(10)), IsEmpty());
    }
  }
}

}  // namespace

}  // namespace gradsync
