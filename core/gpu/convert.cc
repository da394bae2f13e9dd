#include "core/gpu/convert.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/data_type.h"

namespace gradsync {
namespace {

constexpr std::string_view kKernel = R"(
.visible .entry $0(.param .u64 p_from, .param .u64 p_to, .param .u64 p_count, .param .f32 p_divisor)
{
  .reg .pred %p;
  .reg .b16 %half;
  .reg .b32 %block, %width, %thread, %bits, %odd;
  .reg .f32 %in, %divisor, %out, %bounded;
  .reg .f64 %wide, %wide_divisor;
  .reg .u64 %i, %offset, %count, %from, %to;

  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %offset, %thread;
  mad.wide.u32 %i, %block, %width, %offset;
  ld.param.u64 %count, [p_count];
  setp.ge.u64 %p, %i, %count;
  @%p ret;

  ld.param.u64 %from, [p_from];
  ld.param.u64 %to, [p_to];
  ld.param.f32 %divisor, [p_divisor];
  mad.lo.u64 %from, %i, $1, %from;
  mad.lo.u64 %to, %i, $2, %to;
  $3
  ret;
}
)";

constexpr std::string_view kTrapPtx = R"(
.visible .entry $0(.param .u64 p_flag)
{
  .reg .pred %p;
  .reg .b32 %value;
  .reg .u64 %flag;

  ld.param.u64 %flag, [p_flag];
  ld.volatile.u32 %value, [%flag];
  setp.ne.u32 %p, %value, 0;
  @%p trap;
  ret;
}
)";

// Clamps a finite element to the type's largest value, whose float32 bits are $0.
constexpr std::string_view kSaturate = R"(abs.f32 %bounded, %out;
  min.f32 %bounded, %bounded, 0f$0;
  copysign.f32 %bounded, %out, %bounded;
  testp.finite.f32 %p, %in;
  selp.f32 %out, %bounded, %out, %p;)";

std::string_view Load(DataType type) {
  if (type == DataType::kFloat32) return "ld.f32 %in, [%from];";
  if (type == DataType::kFloat64) return "ld.f64 %wide, [%from];\n  cvt.rn.f32.f64 %in, %wide;";
  if (type == DataType::kFloat16) return "ld.b16 %half, [%from];\n  cvt.f32.f16 %in, %half;";
  return R"(ld.u16 %bits, [%from];
  shl.b32 %bits, %bits, 16;
  mov.b32 %in, %bits;)";
}

std::string_view Store(DataType type) {
  if (type == DataType::kFloat32) return "st.f32 [%to], %out;";
  if (type == DataType::kFloat64) return "cvt.f64.f32 %wide, %out;\n  st.f64 [%to], %wide;";
  if (type == DataType::kFloat16) return "cvt.rn.f16.f32 %half, %out;\n  st.b16 [%to], %half;";
  // Rounds to nearest, ties to even. GPUs before Ampere have no instruction for that.
  return R"(mov.b32 %bits, %out;
  bfe.u32 %odd, %bits, 16, 1;
  add.u32 %bits, %bits, %odd;
  add.u32 %bits, %bits, 0x7FFF;
  shr.u32 %bits, %bits, 16;
  testp.notanumber.f32 %p, %out;
  selp.b32 %bits, 0x7FC0, %bits, %p;
  st.u16 [%to], %bits;)";
}

// What a thread does with its element.
std::string ElementPtx(Conversion conversion) {
  const auto [from, to] = conversion;
  if (from == DataType::kFloat64 && to == DataType::kFloat64) {
    return R"(ld.f64 %wide, [%from];
  cvt.f64.f32 %wide_divisor, %divisor;
  div.rn.f64 %wide, %wide, %wide_divisor;
  st.f64 [%to], %wide;)";
  }
  std::string ptx = absl::StrCat(Load(from), "\n  div.rn.f32 %out, %in, %divisor;\n  ");
  if (from == to && IsHalf(to)) {
    absl::SubstituteAndAppend(&ptx, kSaturate, to == DataType::kFloat16 ? "477FE000" : "7F7F0000");
  }
  return absl::StrCat(ptx, "\n  ", Store(to));
}

}  // namespace

std::string KernelName(Conversion conversion) {
  return absl::StrCat(NameOf(conversion.from), "_to_", NameOf(conversion.to));
}

std::string ConversionPtx() {
  std::string ptx = ".version 6.0\n.target sm_60\n.address_size 64\n";
  for (const auto [from, to] : kConversions) {
    absl::SubstituteAndAppend(&ptx, kKernel, KernelName({from, to}), SizeOf(from), SizeOf(to),
                              ElementPtx({from, to}));
  }
  absl::SubstituteAndAppend(&ptx, kTrapPtx, kTrapKernel);
  return ptx;
}

}  // namespace gradsync
