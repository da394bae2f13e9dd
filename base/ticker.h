#ifndef GRADSYNC_BASE_TICKER_H_
#define GRADSYNC_BASE_TICKER_H_

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>

#include "absl/time/time.h"
#include "base/clock.h"
#include "base/mutex.h"

namespace gradsync {

// Calls a function ten times a second on a thread of its own, and passes it the time since the last
// call. Time during which this process was suspended is left out, so that it is not mistaken for a
// peer's silence.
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

#endif  // GRADSYNC_BASE_TICKER_H_
