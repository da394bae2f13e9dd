#include <string>

#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

TEST(FirstAnswer, TrainsAlikeInBothModesAndDecidesTwoNetworks) {
  const v1::Result result = Program("gradsync compare --json").Result();
  ASSERT_GT(result.runs_size(), 2);
  const v1::Run& ps = result.runs(0);
  const v1::Run& allreduce = result.runs(1);
  EXPECT_EQ(ps.mode(), "ps");
  EXPECT_EQ(allreduce.mode(), "allreduce");
  EXPECT_EQ(ps.source(), "measured");
  EXPECT_EQ(allreduce.source(), "measured");
  ASSERT_THAT(ps.losses(), testing::SizeIs(ps.config().steps()));
  EXPECT_LT(*ps.losses().rbegin(), ps.losses(0) / 2);
  EXPECT_THAT(ps.losses(), testing::Pointwise(testing::DoubleNear(1e-3), allreduce.losses()));

  ASSERT_EQ(result.verdicts_size(), 2);
  EXPECT_NE(result.verdicts(0).link(), result.verdicts(1).link());
  for (const v1::Verdict& verdict : result.verdicts()) {
    EXPECT_THAT(verdict.fastest(), testing::AnyOf("ps", "allreduce", "tie"));
    EXPECT_EQ(verdict.source(), "predicted");
  }
}

}  // namespace

}  // namespace gradsync
