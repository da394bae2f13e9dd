#include "worker/slowdown.h"

#include <cmath>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "core/gpu/gpu.h"

namespace gradsync {

Pace::Pace(const Settings& settings) : settings_(settings) {
  std::seed_seq seed{settings.seed, settings.seed >> 32, static_cast<uint64_t>(settings.rank)};
  random_.seed(seed);
}

double Pace::Next() {
  // The standard fixes the generator's numbers, but not those of its distributions.
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  return settings_.factor * (1 - settings_.jitter * std::log1p(-uniform));
}

void Slowdown::Begin() {
  if (extra_ > 0) begun_ = Now();
}

absl::Status Slowdown::Pause() {
  if (extra_ <= 0) return absl::OkStatus();
  if (const std::shared_ptr<const Gpu> gpu = trainer_.gpu()) {
    ASSIGN_OR_RETURN(const Gpu::Event computed, gpu->Record(/*stream=*/nullptr));
    RETURN_IF_ERROR(computed->Wait());
  }
  const absl::Time now = Now();
  const absl::Time due = now + (now - begun_) * extra_ - overslept_;
  absl::SleepFor(due - now);
  begun_ = Now();
  overslept_ = begun_ - due;
  trainer_.OnWaited();
  return absl::OkStatus();
}

}  // namespace gradsync
