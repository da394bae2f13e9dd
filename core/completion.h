#ifndef GRADSYNC_CORE_COMPLETION_H_
#define GRADSYNC_CORE_COMPLETION_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/mutex.h"
#include "gradsync/ticket.h"

namespace gradsync {

// Told when a caller blocks on a ticket, which leaves its core free for communication.
class WaitObserver {
 public:
  virtual ~WaitObserver() = default;
  virtual void BeginWait() = 0;
  virtual void EndWait() = 0;
};

// Counts waits, and passes them on.
class WaitCounter final : public WaitObserver {
 public:
  // `next` may be null.
  explicit WaitCounter(std::shared_ptr<WaitObserver> next) : next_(std::move(next)) {}

  void BeginWait() override {
    ++begun_;
    if (next_) next_->BeginWait();
  }

  void EndWait() override {
    ++ended_;
    if (next_) next_->EndWait();
  }

  int64_t begun() const { return begun_; }
  int64_t ended() const { return ended_; }

 private:
  const std::shared_ptr<WaitObserver> next_;
  std::atomic<int64_t> begun_ = 0;
  std::atomic<int64_t> ended_ = 0;
};

// The producer's side of a ticket. Thread-safe.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  using Callback = std::function<void(const absl::Status&)>;

  // `observer` may be null.
  explicit Completion(std::shared_ptr<WaitObserver> observer) : observer_(std::move(observer)) {}

  // A ticket that has already ended.
  static Ticket Ended(const absl::Status& status);

  Ticket ticket() { return Ticket(shared_from_this()); }

  // Wakes the waiters and runs the callbacks. Call it once, with no lock held.
  void End(const absl::Status& status);

  std::optional<absl::Status> WaitFor(absl::Duration timeout);
  void OnDone(Callback callback);

 private:
  const std::shared_ptr<WaitObserver> observer_;
  Mutex mutex_;
  CondVar ended_;
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  std::vector<Callback> callbacks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_COMPLETION_H_
