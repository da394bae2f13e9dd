#ifndef GRADSYNC_CORE_GPU_FAILURE_TRAP_H_
#define GRADSYNC_CORE_GPU_FAILURE_TRAP_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "core/completion.h"
#include "core/gpu/gpu.h"

namespace gradsync {

// Lets a program's streams wait for one stream's results before the host knows that they are right.
//
// An aborted collective ends like any other but leaves garbage, and work that is queued behind it
// cannot be cancelled. So each result is followed by a kernel that traps, stopping the GPU, if the
// job has failed meanwhile. Thread-safe.
class FailureTrap : public std::enable_shared_from_this<FailureTrap> {
 public:
  static absl::StatusOr<std::shared_ptr<FailureTrap>> Create(std::shared_ptr<const Gpu> gpu);

  // Queues the trap kernel on `stream`, and returns a function that makes another stream wait for
  // it. Always pass the same stream.
  absl::StatusOr<StreamWait> Guard(Gpu::Stream stream);

  // Call this before aborting the collectives. Afterwards no stream can begin to wait. It stops the
  // GPU only if a stream is already waiting, and returns whether one was.
  bool Trigger();

 private:
  FailureTrap(std::shared_ptr<const Gpu> gpu, Buffer flag)
      : gpu_(std::move(gpu)), flag_(std::move(flag)) {}

  uint32_t* flag() const { return reinterpret_cast<uint32_t*>(flag_.data.data()); }
  bool Await(Gpu::Stream waiting, int64_t number, const Gpu::Event& passed);

  const std::shared_ptr<const Gpu> gpu_;
  const Buffer flag_;  // Pinned.
  Mutex mutex_;
  bool triggered_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t guards_ ABSL_GUARDED_BY(mutex_) = 0;
  // The number of the latest guard that a stream waits for, and the event after it.
  int64_t awaited_number_ ABSL_GUARDED_BY(mutex_) = 0;
  Gpu::Event awaited_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_GPU_FAILURE_TRAP_H_
