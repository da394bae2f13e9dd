#ifndef GRADSYNC_CORE_GPU_FAILURE_TRAP_H_
#define GRADSYNC_CORE_GPU_FAILURE_TRAP_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "core/completion.h"
#include "core/gpu/gpu.h"
#include "core/mutex.h"

namespace gradsync {

// Lets a program's streams wait for one stream's results before the host knows that they are right.
//
// An aborted collective ends like any other, but leaves rubbish, and work that is queued behind it
// cannot be taken back. So each result is followed by a kernel that stops the GPU if the job has
// failed meanwhile. Thread-safe.
class FailureTrap : public std::enable_shared_from_this<FailureTrap> {
 public:
  static absl::StatusOr<std::shared_ptr<FailureTrap>> Create(std::shared_ptr<const Gpu> gpu);

  // Gives the way to wait for what `stream` has queued so far. Always give it the same stream.
  absl::StatusOr<StreamWait> Guard(Gpu::Stream stream);

  // Call it before the results can turn to rubbish. No stream can begin to wait afterwards. It
  // stops the GPU only if one is waiting already, and says whether that is so.
  bool Spring();

 private:
  FailureTrap(std::shared_ptr<const Gpu> gpu, Buffer flag)
      : gpu_(std::move(gpu)), flag_(std::move(flag)) {}

  uint32_t* flag() const { return reinterpret_cast<uint32_t*>(flag_.data.data()); }
  bool Await(Gpu::Stream waiting, int64_t number, const Gpu::Event& passed);

  const std::shared_ptr<const Gpu> gpu_;
  const Buffer flag_;  // Pinned.
  Mutex mutex_;
  bool sprung_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t guards_ ABSL_GUARDED_BY(mutex_) = 0;
  // The latest guard that some stream waits for, and its end.
  int64_t awaited_number_ ABSL_GUARDED_BY(mutex_) = 0;
  Gpu::Event awaited_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_GPU_FAILURE_TRAP_H_
