#ifndef GRADSYNC_CONTROL_TICKER_H_
#define GRADSYNC_CONTROL_TICKER_H_

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>

#include "absl/time/time.h"
#include "core/clock.h"
#include "core/mutex.h"

namespace gradsync {

// Calls a function ten times a second on a thread of its own, with the time that has passed. Time
// for which this process was itself suspended is left out: it says nothing about its peers.
class Ticker {
 public:
  explicit Ticker(std::function<void(absl::Duration elapsed)> tick)
      : tick_(std::move(tick)), thread_([this] { Run(); }) {}

  ~Ticker() {
    {
      MutexLock lock(mutex_);
      stopping_ = true;
    }
    stop_.NotifyAll();
    thread_.join();
  }

 private:
  void Run() {
    constexpr absl::Duration kPeriod = absl::Milliseconds(100);
    for (absl::Time last = Now();;) {
      {
        MutexLock lock(mutex_);
        if (!stopping_) stop_.WaitFor(mutex_, kPeriod);
        if (stopping_) return;
      }
      const absl::Time now = Now();
      tick_(std::min(now - std::exchange(last, now), 3 * kPeriod));
    }
  }

  const std::function<void(absl::Duration)> tick_;
  Mutex mutex_;
  CondVar stop_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_TICKER_H_
