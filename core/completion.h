#ifndef GRADSYNC_CORE_COMPLETION_H_
#define GRADSYNC_CORE_COMPLETION_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/mutex.h"
#include "gradsync/ticket.h"

namespace gradsync {

// Told when a caller blocks on a ticket, which leaves its core free for communication.
class WaitObserver {
 public:
  virtual ~WaitObserver() = default;
  virtual void BeginWait() = 0;
  virtual void EndWait() = 0;
};

// Counts and times the waits, and forwards them to another observer.
class WaitCounter final : public WaitObserver {
 public:
  // `next` may be null.
  explicit WaitCounter(std::shared_ptr<WaitObserver> next) : next_(std::move(next)) {}

  void BeginWait() override;
  void EndWait() override;

  int64_t begun() const { return begun_; }
  int64_t ended() const { return ended_; }

  // The total time for which at least one caller was blocked, over the waits that have ended.
  absl::Duration blocked() const;

 private:
  const std::shared_ptr<WaitObserver> next_;
  std::atomic<int64_t> begun_ = 0;
  std::atomic<int64_t> ended_ = 0;
  mutable Mutex mutex_;
  absl::Time blocked_since_ ABSL_GUARDED_BY(mutex_);
  absl::Duration blocked_ ABSL_GUARDED_BY(mutex_);
};

// Makes a stream's later work wait for work that is already queued on the GPU. Returns false if
// that is no longer possible.
using StreamWait = std::function<bool(CUstream_st*)>;

// The producer's side of a ticket. Thread-safe.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  using Callback = std::function<void(const absl::Status&)>;

  // `observer` may be null.
  explicit Completion(std::shared_ptr<WaitObserver> observer) : observer_(std::move(observer)) {}

  // Returns a ticket that has already ended with `status`.
  static Ticket Ended(const absl::Status& status);

  // Like Ticket::Wait, but calls `gives_up` once every `period`, and returns nothing when that
  // returns true. Unlike a loop around WaitFor it counts as one wait, so deadlock detection still
  // sees the caller as blocked.
  static std::optional<absl::Status> WaitUnless(const Ticket& ticket, absl::Duration period,
                                                absl::FunctionRef<bool()> gives_up);

  Ticket ticket() { return Ticket(shared_from_this()); }

  // Wakes the waiters and runs the callbacks. Call it once, with no lock held.
  void End(const absl::Status& status);

  std::optional<absl::Status> WaitFor(absl::Duration timeout);
  void OnDone(Callback callback);

  // ExpectQueued lets Queued() end before the operation does, after `chunks` calls of NoteQueued.
  // The `wait` of the last call must also cover the work of the earlier ones. Call NoteQueued with
  // no lock held.
  void ExpectQueued(size_t chunks);
  void NoteQueued(StreamWait wait);

  // See Ticket.
  Ticket Queued();
  absl::Status WaitOnStream(CUstream_st* stream);

 private:
  // Like WaitFor, but does not notify the observer.
  std::optional<absl::Status> Sleep(absl::Duration timeout);

  const std::shared_ptr<WaitObserver> observer_;
  Mutex mutex_;
  CondVar ended_;
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  std::vector<Callback> callbacks_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Completion> queued_ ABSL_GUARDED_BY(mutex_);  // Null until ExpectQueued.
  size_t chunks_to_queue_ ABSL_GUARDED_BY(mutex_) = 0;
  StreamWait stream_wait_ ABSL_GUARDED_BY(mutex_);  // Set from the last NoteQueued until End.
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_COMPLETION_H_
