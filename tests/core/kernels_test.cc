#include "core/kernels.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "hwy/targets.h"

namespace gradsync {
namespace {

template <typename T>
class Kernels : public testing::Test {};

using Types = testing::Types<float, double, int32_t, int64_t>;
TYPED_TEST_SUITE(Kernels, Types);

TYPED_TEST(Kernels, MeanOfMisalignedFragmentsMatchesScalarCodeOnEveryInstructionSet) {
  using T = TypeParam;
  std::mt19937 random(1);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int count = 0; count < 70; ++count) {
      std::vector<T> sum(count + 1, 7);  // The last one must stay as it is.
      std::vector<T> expected = sum;
      std::vector<std::byte> wire(1 + count * sizeof(T));
      for (int i = 0; i < count; ++i) {
        const T addend = static_cast<T>(static_cast<int>(random() % 2001) - 1000) / 3;
        std::memcpy(&wire[1 + i * sizeof(T)], &addend, sizeof(T));
        expected[i] = (expected[i] + addend) / 3;
      }
      std::vector<std::span<const std::byte>> fragments;
      for (auto rest = std::span(wire).subspan(1); !rest.empty();) {
        const size_t size = std::min<size_t>(rest.size(), random() % (count % 2 == 0 ? 6 : 300));
        fragments.emplace_back(rest.first(size));
        rest = rest.subspan(size);
      }
      const auto bytes = std::as_writable_bytes(std::span(sum).first(count));
      Accumulate(DataTypeOf<T>(), Op::kMean, fragments, bytes);
      Finalize(DataTypeOf<T>(), Op::kMean, 3, bytes);
      EXPECT_EQ(sum, expected) << hwy::TargetName(target);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace

}  // namespace gradsync
