#ifndef GRADSYNC_MODELS_PRECISION_H_
#define GRADSYNC_MODELS_PRECISION_H_

#include <cstdint>
#include <string>

#include "job/workload.h"

namespace gradsync {

// The arithmetic that a device really uses for a requested --precision.
struct EffectivePrecision {
  Precision value = Precision::kFp32;
  // Whether the device lacks this arithmetic. Operands and results are then rounded to it, and the
  // products summed in float32. That gives the same numbers as such hardware, at float32's speed.
  bool emulated = false;
  std::string notice;  // Tells the user if the precision was changed or is emulated.
};

struct Hardware {
  int gpu_generation = 0;  // 0 for a CPU.
  bool has_tf32 = false;
  bool has_bf16 = false;
  bool has_fp16 = false;
};

// Describes a GPU of this generation, or this machine's CPU if the generation is 0.
Hardware DescribeHardware(int gpu_generation);

// `tf32_override` is the value of NVIDIA_TF32_OVERRIDE, or null.
EffectivePrecision EffectivePrecisionOf(Precision asked, const Hardware& hardware,
                                        const char* tf32_override);

// Keeps small gradients from vanishing in float16, on the schedule of PyTorch's GradScaler.
struct LossScale {
  static constexpr int64_t kStepsToDouble = 2000;

  // Updates the scale after a step. Returns false if the step overflowed although the scale is
  // already 1, which means that training has diverged.
  [[nodiscard]] bool Adapt(bool overflowed);

  double scale = 65536;
  int64_t finite_steps = 0;  // Since the scale last changed.
  int64_t skipped_steps = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_PRECISION_H_
