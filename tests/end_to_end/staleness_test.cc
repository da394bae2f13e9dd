// Training with the optimizer on the servers.

#include <csignal>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;
using testing::Pointwise;
using testing::SizeIs;

const std::string kTrainPs = "gradsync train --model mlp --mode ps --workers 3 --batch-size 8 ";

class Optimizers : public testing::TestWithParam<std::string> {};

// Each half starts from the other kind's checkpoint, which so must hold the optimizer's state.
TEST_P(Optimizers, OnTheServersMatchThoseOnTheWorkersAndResumeFromEachOther) {
  const std::string job = kTrainPs + GetParam() + " --weight-decay 0.01 ";
  const v1::Run workers = RunOf(job + "--steps 20");
  const v1::Run servers = RunOf(job + "--steps 20 --staleness 0 --servers 2");
  EXPECT_THAT(servers.losses(), Pointwise(DoubleNear(1e-4), workers.losses()));
  EXPECT_EQ(servers.bytes_sent_per_step(), 4 * servers.parameters());

  const TempFolder folder;
  v1::Run mixed;
  for (const char* leg : {"5 --staleness 0", "10 --staleness 0", "15", "20 --staleness 0"}) {
    mixed = RunOf(absl::StrCat(job, "--resume --out ", folder / "out", " --steps ", leg));
  }
  EXPECT_EQ(mixed.resumed_steps(), 15);
  EXPECT_THAT(mixed.losses(), Pointwise(DoubleNear(1e-4), workers.losses()));
}

INSTANTIATE_TEST_SUITE_P(Staleness, Optimizers,
                         testing::Values("--lr 0.05", "--optimizer adam --lr 0.001"));

class Stale : public testing::TestWithParam<std::string> {};

TEST_P(Stale, ItLearnsStopsAtOneStepAndResumes) {
  const TempFolder folder;
  const std::string job =
      absl::StrCat(kTrainPs, "--staleness ", GetParam(),
                   " --straggler 1:3 --jitter 0.5 --resume --out ", folder / "out");
  Program endless(job + " --steps 100000000 --checkpoint-every 100ms --json");
  ASSERT_TRUE(endless.AwaitMessage("samples/s")) << endless.err();
  kill(endless.pid(), SIGINT);
  const v1::Run stopped = endless.Result(/*status=*/75).runs(0);

  const int steps = stopped.losses_size() + 50;
  const v1::Run run = RunOf(absl::StrCat(job, " --checkpoint-every 7 --steps ", steps));
  EXPECT_EQ(run.resumed_steps(), stopped.losses_size());
  ASSERT_THAT(run.losses(), SizeIs(steps));
  EXPECT_LT(run.losses(steps - 1), 0.8 * run.losses(0));
  ASSERT_THAT(run.weight_digests(), SizeIs(3));
  EXPECT_THAT(run.weight_digests(), Each(run.weight_digests(0)));
}

TEST_P(Stale, ADivergenceIsNamed) {
  Program job(kTrainPs + "--lr 1e6 --steps 100000000 --staleness " + GetParam());
  EXPECT_EQ(job.Wait(), 1);
  EXPECT_THAT(job.err(), testing::ContainsRegex("the loss is (NaN|infinite) at step [0-9]"));
}

INSTANTIATE_TEST_SUITE_P(Staleness, Stale, testing::Values("2", "async"));

TEST(Async, GetsOnWhenACheckpointIsAlwaysDue) {
  const TempFolder folder;
  const v1::Run run = RunOf(
      "gradsync train --model mlp --mode ps --workers 1 --staleness async --steps 5 "
      "--checkpoint-every 1ms --out " +
      folder / "out");
  EXPECT_THAT(run.losses(), SizeIs(5));
}

TEST(Straggler, HoldsUpEverySynchronousStepAndIsNamed) {
  const TempFolder folder;
  const v1::Run run = RunOf("gradsync train --workers 3 --steps 12 --straggler 2:4 " +
                            SmallReplay(folder, absl::Milliseconds(25)));
  EXPECT_GT(run.step_seconds(), 0.095);
  const auto warning = std::ranges::find(run.warnings(), "straggler", &v1::Warning::code);
  ASSERT_NE(warning, run.warnings().end());
  EXPECT_THAT(warning->message(), HasSubstr("worker 2 on "));
}

}  // namespace

}  // namespace gradsync
