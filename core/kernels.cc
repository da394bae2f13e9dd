#include "core/kernels.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/data_type.h"

// Highway compiles this file once for each instruction set, and picks one at run time. The sets
// left out add nothing to sums.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gradsync::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Works on bytes, because neither side need be aligned to its elements.
template <typename T, bool kOr = false>
void Combine(const uint8_t* HWY_RESTRICT addend, uint8_t* HWY_RESTRICT sum, size_t bytes) {
  const hn::ScalableTag<uint8_t> raw;
  const hn::Repartition<T, decltype(raw)> typed;
  const size_t step = hn::Lanes(raw);
  for (size_t i = 0; i < bytes; i += step) {
    const size_t count = bytes - i;
    const bool whole = HWY_LIKELY(count >= step);
    const auto a = whole ? hn::LoadU(raw, sum + i) : hn::LoadN(raw, sum + i, count);
    const auto b = whole ? hn::LoadU(raw, addend + i) : hn::LoadN(raw, addend + i, count);
    const auto result =
        kOr ? hn::Or(a, b)
            : hn::BitCast(raw, hn::Add(hn::BitCast(typed, a), hn::BitCast(typed, b)));
    if (whole) {
      hn::StoreU(result, raw, sum + i);
    } else {
      hn::StoreN(result, raw, sum + i, count);
    }
  }
}

template <typename T>
void Divide(T* values, size_t count, int divisor) {
  size_t i = 0;
  if constexpr (std::is_floating_point_v<T>) {
    const hn::ScalableTag<T> typed;
    const auto by = hn::Set(typed, static_cast<T>(divisor));
    for (; i + hn::Lanes(typed) <= count; i += hn::Lanes(typed)) {
      hn::StoreU(hn::Div(hn::LoadU(typed, values + i), by), typed, values + i);
    }
  }
  for (; i < count; ++i) values[i] /= static_cast<T>(divisor);
}

void CombineAny(DataType type, Op op, const uint8_t* addend, uint8_t* sum, size_t bytes) {
  if (op == Op::kBitOr) return Combine<uint8_t, true>(addend, sum, bytes);
  switch (type) {
    case DataType::kFloat32:
      return Combine<float>(addend, sum, bytes);
    case DataType::kFloat64:
      return Combine<double>(addend, sum, bytes);
    case DataType::kInt32:  // Unsigned, so that overflow wraps.
      return Combine<uint32_t>(addend, sum, bytes);
    case DataType::kInt64:
      return Combine<uint64_t>(addend, sum, bytes);
  }
}

void DivideAny(DataType type, void* values, size_t count, int divisor) {
  VisitType(type, [&]<typename T>(T) { Divide(static_cast<T*>(values), count, divisor); });
}

}  // namespace gradsync::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsync {

HWY_EXPORT(CombineAny);
HWY_EXPORT(DivideAny);

void Accumulate(DataType type, Op op, std::span<const std::byte> addend, std::span<std::byte> sum) {
  const auto* from = reinterpret_cast<const uint8_t*>(addend.data());
  auto* to = reinterpret_cast<uint8_t*>(sum.data());
  HWY_DYNAMIC_DISPATCH(CombineAny)(type, op, from, to, sum.size());
}

void Accumulate(DataType type, Op op, Fragments addend, std::span<std::byte> sum) {
  const size_t element_bytes = SizeOf(type);
  const auto add = [&](std::span<const std::byte> elements) {
    Accumulate(type, op, elements, sum.first(elements.size()));
    sum = sum.subspan(elements.size());
  };
  std::array<std::byte, sizeof(double)> split;  // The element that a fragment's end cut.
  size_t split_bytes = 0;
  for (std::span<const std::byte> fragment : addend) {
    if (split_bytes > 0) {
      const size_t taken = std::min(element_bytes - split_bytes, fragment.size());
      std::ranges::copy(fragment.first(taken), split.begin() + split_bytes);
      split_bytes += taken;
      if (split_bytes < element_bytes) continue;
      add(std::span(split).first(element_bytes));
      fragment = fragment.subspan(taken);
    }
    split_bytes = fragment.size() % element_bytes;
    add(fragment.first(fragment.size() - split_bytes));
    std::ranges::copy(fragment.last(split_bytes), split.begin());
  }
}

void Gather(Fragments source, std::span<std::byte> destination) {
  auto next = destination.begin();
  for (const std::span<const std::byte> fragment : source) {
    next = std::copy(fragment.begin(), fragment.end(), next);
  }
}

void Finalize(DataType type, Op op, int workers, std::span<std::byte> sum) {
  if (op != Op::kMean || workers == 1) return;
  HWY_DYNAMIC_DISPATCH(DivideAny)(type, sum.data(), sum.size() / SizeOf(type), workers);
}

}  // namespace gradsync
#endif
