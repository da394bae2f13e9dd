#ifndef GRADSYNC_CORE_GPU_WATCHER_H_
#define GRADSYNC_CORE_GPU_WATCHER_H_

#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "base/mutex.h"
#include "core/gpu/gpu.h"

namespace gradsync {

// Runs callbacks, on a thread of its own, once the GPU has reached their events. It polls, because
// the driver's own callbacks hold their stream up and may not call the driver. Thread-safe.
class GpuWatcher {
 public:
  // The status is the GPU's error, if it has failed.
  using Callback = absl::AnyInvocable<void(const absl::Status&)>;

  GpuWatcher() : thread_([this] { Run(); }) {}
  ~GpuWatcher() { Stop(); }

  void When(std::vector<Gpu::Event> events, Callback callback);

  // No callback runs after this returns. Do not call it from a callback.
  void Stop();

 private:
  struct Watch {
    std::vector<Gpu::Event> events;  // Not yet reached.
    Callback callback;
  };

  static bool FireIfDue(Watch& watch);
  void Run();

  Mutex mutex_;
  CondVar changed_;
  std::vector<Watch> added_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_GPU_WATCHER_H_
