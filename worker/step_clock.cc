#include "worker/step_clock.h"

#include "base/clock.h"
#include "base/status_macros.h"

namespace gradsync {

int StepClock::Mark() {
  if (gpu_ != nullptr) events_.push_back(gpu_->Record(/*stream=*/nullptr, /*timed=*/true));
  times_.push_back(Now());
  return static_cast<int>(times_.size()) - 1;
}

absl::StatusOr<std::vector<absl::Time>> StepClock::Take() {
  Mark();
  std::vector<absl::Time> times = std::exchange(times_, {});
  if (gpu_ == nullptr) return times;

  const std::vector<absl::StatusOr<Gpu::Event>> events = std::exchange(events_, {});
  for (const absl::StatusOr<Gpu::Event>& event : events) RETURN_IF_ERROR(event.status());
  const GpuEvent& last = **events.back();
  RETURN_IF_ERROR(last.Wait());
  const absl::Time end = Now();
  for (size_t i = 0; i < times.size(); ++i) {
    ASSIGN_OR_RETURN(const absl::Duration before_the_end, last.Since(**events[i]));
    times[i] = end - before_the_end;
  }
  return times;
}

}  // namespace gradsync
