#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <tuple>
#include <vector>

#include "core/kernels.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tests/core/conversion_reference.h"

namespace gradsync {
namespace {

// With a 16-bit type, on an instruction set.
class Conversion : public testing::TestWithParam<std::tuple<DataType, int64_t>> {
 protected:
  Conversion() { hwy::SetSupportedTargetsForTest(std::get<1>(GetParam())); }
  ~Conversion() override { hwy::SetSupportedTargetsForTest(0); }

  std::vector<uint16_t> Narrow(const std::vector<float>& values, float divisor = 1) const {
    std::vector<uint16_t> halves(values.size());
    Convert(DataType::kFloat32, std::as_bytes(std::span(values)), type_,
            reinterpret_cast<std::byte*>(halves.data()), divisor);
    return halves;
  }

  std::vector<float> Widen(const std::vector<uint16_t>& halves, float divisor = 1) const {
    std::vector<float> values(halves.size());
    Convert(type_, std::as_bytes(std::span(halves)), DataType::kFloat32,
            reinterpret_cast<std::byte*>(values.data()), divisor);
    return values;
  }

  const DataType type_ = std::get<0>(GetParam());
  const HalfFormat format_{type_};
};

TEST_P(Conversion, WidensAllValuesExactly) {
  std::vector<uint16_t> all(65536);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<float> values = Widen(all);
  for (const uint16_t bits : all) {
    if (format_.IsNan(bits)) {
      ASSERT_TRUE(std::isnan(values[bits])) << bits;
    } else {
      ASSERT_EQ(std::bit_cast<uint32_t>(values[bits]),
                std::bit_cast<uint32_t>(format_.ValueOf(bits)))
          << bits;
    }
  }
}

TEST_P(Conversion, RoundsToNearestWithTiesToEvenAndKeepsNans) {
  const std::vector<HalfFormat::Case> cases = format_.Cases();
  std::vector<float> values(cases.size());
  std::ranges::transform(cases, values.begin(), &HalfFormat::Case::value);
  const std::vector<uint16_t> halves = Narrow(values);
  for (size_t i = 0; i < cases.size(); ++i) {
    if (format_.IsNan(cases[i].rounded)) {
      ASSERT_TRUE(format_.IsNan(halves[i])) << i;
    } else {
      ASSERT_EQ(halves[i], cases[i].rounded) << cases[i].value;
    }
  }
}

TEST_P(Conversion, DividesAndTouchesNothingPastAnyLength) {
  for (size_t count = 0; count < 40; ++count) {
    std::vector<uint16_t> halves = Narrow(std::vector<float>(count + 1, 24), /*divisor=*/4);
    const auto bytes = std::as_writable_bytes(std::span(halves).first(count));
    Convert(type_, bytes, type_, bytes.data(), /*divisor=*/0.75);
    std::vector<float> expected(count, 8.0F / 3);
    expected.push_back(2);
    EXPECT_EQ(Widen(halves, /*divisor=*/3), expected);
  }
}

TEST_P(Conversion, TreatsFloat64AsFloat32AtAnyLength) {
  for (const size_t count : {0, 1, 2048, 5001}) {
    std::vector<double> doubles(count + 1);
    std::iota(doubles.begin(), doubles.end(), -1000.25);
    const std::vector<float> singles(doubles.begin(), doubles.end() - 1);
    std::vector<uint16_t> halves(count);
    Convert(DataType::kFloat64, std::as_bytes(std::span(doubles).first(count)), type_,
            reinterpret_cast<std::byte*>(halves.data()), /*divisor=*/4);
    EXPECT_EQ(halves, Narrow(singles, /*divisor=*/4));

    const std::vector<float> widened = Widen(halves, /*divisor=*/0.75);
    std::vector<double> expected(widened.begin(), widened.end());
    expected.push_back(doubles.back());
    Convert(type_, std::as_bytes(std::span(halves)), DataType::kFloat64,
            reinterpret_cast<std::byte*>(doubles.data()), /*divisor=*/0.75);
    EXPECT_EQ(doubles, expected);
  }
}

TEST_P(Conversion, KeepsAFiniteElementFiniteWithinOneType) {
  const uint16_t largest = format_.infinity() - 1;
  const std::vector<uint16_t> before = {largest, static_cast<uint16_t>(largest | 0x8000),
                                        format_.infinity()};
  std::vector<uint16_t> after(before.size());
  Convert(type_, std::as_bytes(std::span(before)), type_,
          reinterpret_cast<std::byte*>(after.data()), 0.5);
  EXPECT_EQ(after, before);
}

TEST_P(Conversion, AWideSumKeepsWhatASumIn16BitsWouldLose) {
  const std::vector<uint16_t> ones = Narrow(std::vector<float>(37, 1));
  const std::span bytes = std::as_bytes(std::span(ones));
  const std::vector fragments = {bytes.first(3), bytes.subspan(3, 40), bytes.subspan(43)};
  std::vector<float> wide(37, 4096);
  AccumulateWide(type_, fragments, std::as_writable_bytes(std::span(wide)));
  EXPECT_THAT(wide, testing::Each(4097));

  std::vector<uint16_t> narrow = Narrow(std::vector<float>(37, 100));
  Accumulate(type_, Op::kSum, fragments, std::as_writable_bytes(std::span(narrow)));
  EXPECT_THAT(Widen(narrow), testing::Each(101));
}

INSTANTIATE_TEST_SUITE_P(All, Conversion,
                         testing::Combine(testing::Values(DataType::kFloat16, DataType::kBFloat16),
                                          testing::ValuesIn(hwy::SupportedAndGeneratedTargets())));

}  // namespace

}  // namespace gradsync
