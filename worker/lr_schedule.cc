#include "worker/lr_schedule.h"

#include <cmath>
#include <numbers>

#include "proto/job.pb.h"

namespace gradsync {

double LearningRate(const v1::Job& job, int64_t step) {
  const int64_t warmup = job.warmup_steps();
  if (step < warmup) return job.lr() * static_cast<double>(step + 1) / warmup;
  const double done = static_cast<double>(step - warmup) / (job.steps() - warmup);
  if (job.lr_schedule() == "cosine") return job.lr() * (1 + std::cos(std::numbers::pi * done)) / 2;
  if (job.lr_schedule() == "step") return job.lr() * (done < 0.5 ? 1 : done < 0.75 ? 0.1 : 0.01);
  return job.lr();
}

}  // namespace gradsync
