#ifndef GRADSYNC_WORKER_STEP_CLOCK_H_
#define GRADSYNC_WORKER_STEP_CLOCK_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/gpu/gpu.h"

namespace gradsync {

// Measures when compute reaches each point of a step. A GPU does so long after the CPU has queued
// the work, so on a GPU the points are events on its default stream.
class StepClock {
 public:
  // `gpu` may be null.
  explicit StepClock(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {}

  // Marks a point, and returns its index in the result of the next Take.
  int Mark();

  // Makes a last mark, waits for compute to reach it, and returns the times of all marks since the
  // last call.
  absl::StatusOr<std::vector<absl::Time>> Take();

 private:
  const std::shared_ptr<const Gpu> gpu_;
  std::vector<absl::Time> times_;
  std::vector<absl::StatusOr<Gpu::Event>> events_;
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_STEP_CLOCK_H_
