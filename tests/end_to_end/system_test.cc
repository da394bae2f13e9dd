// Needs Debian's dataset-fashion-mnist.

#include <string>

#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

TEST(FashionMnist, ThreeWorkersLearnItAndCountEachTestSampleOnce) {
  for (const std::string flags : {"--mode ps", "--optimizer adam --lr 0.001"}) {
    const v1::Run run = RunOf(
        "gradsync train --model mlp --data /usr/share/datasets/fashion-mnist --workers 3 "
        "--epochs 1 --lr-schedule cosine " +
        flags);
    EXPECT_EQ(run.losses_size(), 60'000 / (3 * 32));
    EXPECT_EQ(run.test_samples(), 10'000);
    EXPECT_GT(run.test_accuracy(), 0.8);
  }
}

}  // namespace

}  // namespace gradsync
