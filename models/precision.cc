#include "models/precision.h"

#include <string_view>

#include "absl/strings/str_cat.h"

namespace gradsync {

Hardware DescribeHardware(int gpu_generation) {
  constexpr int kAmpere = 8;
  if (gpu_generation > 0) {
    return {gpu_generation, gpu_generation >= kAmpere, gpu_generation >= kAmpere, true};
  }
#ifdef __x86_64__
  return {.has_bf16 = __builtin_cpu_supports("avx512bf16") != 0,
          .has_fp16 = __builtin_cpu_supports("avx512fp16") != 0};
#else
  return {};
#endif
}

EffectivePrecision EffectivePrecisionOf(Precision asked, const Hardware& hardware,
                                        const char* tf32_override) {
  const std::string_view device = hardware.gpu_generation > 0 ? "GPU" : "CPU";
  const std::string_view overridden = tf32_override == nullptr ? "" : tf32_override;
  if (asked == Precision::kFp32 && hardware.has_tf32 && overridden == "1") {
    return {Precision::kTf32, false,
            "NVIDIA_TF32_OVERRIDE=1 is set, so the run computed in tf32 and not in fp32"};
  }
  if (asked == Precision::kTf32) {
    if (!hardware.has_tf32) {
      return {Precision::kFp32, false,
              absl::StrCat("this ", device, " has no tf32, so the run computed in fp32")};
    }
    if (overridden == "0") {
      return {Precision::kFp32, false,
              "NVIDIA_TF32_OVERRIDE=0 forbids tf32, so the run computed in fp32"};
    }
    return {Precision::kTf32};
  }
  if (asked != Precision::kBf16 && asked != Precision::kFp16) return {Precision::kFp32};
  if (asked == Precision::kBf16 ? hardware.has_bf16 : hardware.has_fp16) return {asked};
  return {asked, true,
          absl::StrCat("this ", device, " has no ", NameOf(asked),
                       " instructions, so the run emulated them: its numbers are as with such "
                       "instructions, but its timings are not")};
}

bool LossScale::Adapt(bool overflowed) {
  if (overflowed && scale <= 1) return false;
  skipped_steps += overflowed ? 1 : 0;
  if (overflowed || ++finite_steps == kStepsToDouble) {
    scale *= overflowed ? 0.5 : 2;
    finite_steps = 0;
  }
  return true;
}

}  // namespace gradsync
