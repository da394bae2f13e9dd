#include "worker/lr_schedule.h"

#include <cmath>
#include <numbers>

namespace gradsync {

double LearningRate(const Training& training, int64_t step, int64_t steps) {
  const double lr = training.lr;
  const int64_t warmup = training.warmup_steps;
  if (step < warmup) return lr * static_cast<double>(step + 1) / warmup;
  if (training.lr_schedule == LrSchedule::kConstant) return lr;
  const double done = static_cast<double>(step - warmup) / (steps - warmup);
  if (training.lr_schedule == LrSchedule::kCosine)
    return lr * (1 + std::cos(std::numbers::pi * done)) / 2;
  return lr * (done < 0.5 ? 1 : done < 0.75 ? 0.1 : 0.01);
}

}  // namespace gradsync
