#include "core/gpu/failure_trap.h"

#include <atomic>

#include "base/status_macros.h"

namespace gradsync {

absl::StatusOr<std::shared_ptr<FailureTrap>> FailureTrap::Create(std::shared_ptr<const Gpu> gpu) {
  ASSIGN_OR_RETURN(Buffer pinned, gpu->AllocatePinned(sizeof(uint32_t)));
  std::shared_ptr<FailureTrap> trap(new FailureTrap(std::move(gpu), std::move(pinned)));
  *trap->flag() = 0;
  return trap;
}

absl::StatusOr<StreamWait> FailureTrap::Guard(Gpu::Stream stream) {
  RETURN_IF_ERROR(gpu_->TrapIfSet(stream, flag()));
  ASSIGN_OR_RETURN(const Gpu::Event passed, gpu_->Record(stream));
  MutexLock lock(mutex_);
  return StreamWait([self = shared_from_this(), number = ++guards_, passed](Gpu::Stream waiting) {
    return self->Await(waiting, number, passed);
  });
}

bool FailureTrap::Await(Gpu::Stream waiting, int64_t number, const Gpu::Event& passed) {
  {
    MutexLock lock(mutex_);
    if (triggered_) return false;
    if (number > awaited_number_) {
      awaited_number_ = number;
      awaited_ = passed;
    }
  }
  // Outside the lock, since the driver blocks while the stream's queue is full.
  return gpu_->Await(waiting, *passed).ok();
}

bool FailureTrap::Trigger() {
  MutexLock lock(mutex_);
  triggered_ = true;
  if (awaited_ == nullptr || awaited_->Reached().value_or(false)) return false;
  std::atomic_ref(*flag()).store(1);
  return true;
}

}  // namespace gradsync
