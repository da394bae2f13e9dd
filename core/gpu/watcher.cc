#include "core/gpu/watcher.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <iterator>
#include <list>
#include <utility>

namespace gradsync {
namespace {

// About the time that a chunk takes over PCIe.
constexpr absl::Duration kNap = absl::Microseconds(30);

}  // namespace

void GpuWatcher::When(std::vector<Gpu::Event> events, Callback callback) {
  MutexLock lock(mutex_);
  added_.push_back({std::move(events), std::move(callback)});
  changed_.NotifyAll();
}

void GpuWatcher::Stop() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  if (thread_.joinable()) thread_.join();
}

bool GpuWatcher::FireIfDue(Watch& watch) {
  absl::StatusOr<bool> reached = true;
  while (!watch.events.empty() && (reached = watch.events.back()->Reached()).ok()) {
    if (!*reached) return false;
    watch.events.pop_back();
  }
  watch.callback(reached.status());
  return true;
}

void GpuWatcher::Run() {
  pthread_setname_np(pthread_self(), "gradsync-gpu");
  prctl(PR_SET_TIMERSLACK, 1000);  // By default a nap may overrun by more than its length.
  std::list<Watch> watches;
  for (bool fired = false;;) {
    {
      MutexLock lock(mutex_);
      if (added_.empty() && !fired && !stopping_) {
        changed_.WaitFor(mutex_, watches.empty() ? absl::InfiniteDuration() : kNap);
      }
      if (stopping_) return;
      std::ranges::move(std::exchange(added_, {}), std::back_inserter(watches));
    }
    fired = watches.remove_if(FireIfDue) > 0;
  }
}

}  // namespace gradsync
