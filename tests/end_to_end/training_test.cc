#include <string>

#include "absl/strings/str_format.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;
using testing::Pointwise;
using testing::SizeIs;

class Workers : public testing::TestWithParam<int> {};

TEST_P(Workers, MatchOneWorkerWithTheWholeBatchInEveryModeAlgorithmAndOverlap) {
  const int workers = GetParam();
  const auto train = [](int count, int batch_size, const std::string& flags) {
    return RunOf(absl::StrFormat(
        "gradsync train --model mlp --steps 20 --lr 0.05 --lr-schedule cosine --warmup-steps 3 "
        "--workers %d --batch-size %d %s",
        count, batch_size, flags));
  };
  const v1::Run alone = train(1, workers * 8, "");
  ASSERT_THAT(alone.losses(), SizeIs(20));
  ASSERT_LT(alone.losses(19), 0.8 * alone.losses(0));

  for (const char* backend : {"--mode ps", "--mode ps --servers 2", "--algorithm ring",
                              "--algorithm mpi", "--algorithm auto --transport tcp"}) {
    for (const char* overlap : {"none", "backward", "full"}) {
      const std::string flags = absl::StrFormat("%s --overlap %s", backend, overlap);
      const v1::Run run = train(workers, 8, flags);
      EXPECT_THAT(run.losses(), Pointwise(DoubleNear(1e-4), alone.losses())) << flags;
      ASSERT_THAT(run.weight_digests(), SizeIs(workers)) << flags;
      EXPECT_THAT(run.weight_digests(), Each(run.weight_digests(0))) << flags;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Train, Workers, testing::Values(2, 3, 4));

TEST(Train, AProgressLineHasTheLossOfItsOwnStep) {
  Program job("gradsync train --model mlp --workers 1 --steps 5 --json");
  const v1::Result result = job.Result();
  ASSERT_THAT(result.runs(), SizeIs(1));
  for (int step = 1; step <= 5; ++step) {
    const std::string count = absl::StrFormat("step %d/5", step);
    // Only the last step's line is sure to be shown.
    if (step < 5 && job.err().find(count) == std::string::npos) continue;
    const double loss = result.runs(0).losses(step - 1);
    EXPECT_THAT(job.err(), HasSubstr(absl::StrFormat("%s, loss %.4f,", count, loss)));
  }
}

TEST(Train, FullVgg16TakesThreeStepsInEachMode) {
  for (const std::string mode : {"ps", "allreduce"}) {
    const v1::Run run = RunOf(
        "gradsync train --model vgg16 --workers 2 --batch-size 1 --steps 3 --lr 1e-4 --mode " +
        mode);
    EXPECT_EQ(run.parameters(), 138'357'544);
    EXPECT_NEAR(run.bytes_sent_per_step(), 4 * 138'357'544, 1e6);
    EXPECT_THAT(run.losses(), AllOf(SizeIs(3), Each(DoubleNear(6.9, 1))));
  }
}

TEST(Compare, MeasuresABaselineAndGivesAVerdict) {
  const TempFolder folder;
  Program compare("gradsync compare --model mlp --workers 2 --repeats 2 --steps 20 --json --out " +
                  folder / "out");
  const v1::Result result = compare.Result();
  ASSERT_THAT(result.runs(), SizeIs(2));
  for (const v1::Run& run : result.runs()) {
    EXPECT_EQ(run.transport(), "tcp");
    EXPECT_NEAR(run.efficiency(), run.samples_per_second() / 2 / run.baseline_samples_per_second(),
                1e-9);
  }
  EXPECT_EQ(result.baseline().bytes_sent_per_step(), 0);
  ASSERT_THAT(result.verdicts(), SizeIs(1));
  EXPECT_THAT(result.verdicts(0).reason(), HasSubstr("tells nothing about a network"));
  EXPECT_THAT(result.environment().framework(), HasSubstr("LibTorch"));
  EXPECT_TRUE(std::filesystem::exists(folder / "out/result.json"));
}

TEST(Bench, ChecksEveryElementAndUsesAServerEvenForOneWorker) {
  const v1::Result result =
      Program("gradsync bench --workers 1,3 --servers 1 --sizes 4,5MiB --steps 2 --json").Result();
  ASSERT_THAT(result.runs(), SizeIs(8));
  for (const v1::Run& run : result.runs()) {
    EXPECT_EQ(run.wrong_elements(), 0);
    EXPECT_GT(run.seconds(), 0);
    EXPECT_TRUE(run.mode() != "ps" || run.bytes_sent_per_step() == run.bytes()) << run.id();
  }
}

}  // namespace

}  // namespace gradsync
