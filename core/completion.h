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

// Counts and times waits, and passes them on.
class WaitCounter final : public WaitObserver {
 public:
  // `next` may be null.
  explicit WaitCounter(std::shared_ptr<WaitObserver> next) : next_(std::move(next)) {}

  void BeginWait() override;
  void EndWait() override;

  int64_t begun() const { return begun_; }
  int64_t ended() const { return ended_; }

  // For how long at least one caller has been blocked, in the waits that have ended.
  absl::Duration blocked() const;

 private:
  const std::shared_ptr<WaitObserver> next_;
  std::atomic<int64_t> begun_ = 0;
  std::atomic<int64_t> ended_ = 0;
  mutable Mutex mutex_;
  absl::Time blocked_since_ ABSL_GUARDED_BY(mutex_);
  absl::Duration blocked_ ABSL_GUARDED_BY(mutex_);
};

// Makes a stream's later work wait for work that is queued on the GPU, and says whether it could.
using StreamWait = std::function<bool(CUstream_st*)>;

// The producer's side of a ticket. Thread-safe.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  using Callback = std::function<void(const absl::Status&)>;

  // `observer` may be null.
  explicit Completion(std::shared_ptr<WaitObserver> observer) : observer_(std::move(observer)) {}

  // A ticket that has already ended.
  static Ticket Ended(const absl::Status& status);

  // Like Ticket::Wait, but asks `gives_up` once every `period`, and gives nothing once it says so.
  // Unlike a loop of WaitFor it is one wait, so a deadlock is still seen as one.
  static std::optional<absl::Status> WaitUnless(const Ticket& ticket, absl::Duration period,
                                                absl::FunctionRef<bool()> gives_up);

  Ticket ticket() { return Ticket(shared_from_this()); }

  // Wakes the waiters and runs the callbacks. Call it once, with no lock held.
  void End(const absl::Status& status);

  std::optional<absl::Status> WaitFor(absl::Duration timeout);
  void OnDone(Callback callback);

  // Lets Queued() end early, after this many calls of NoteQueued. The wait that the last of them
  // gives must cover the others' work too. Call NoteQueued with no lock held.
  void ExpectQueued(size_t chunks);
  void NoteQueued(StreamWait wait);

  // See Ticket.
  Ticket Queued();
  absl::Status WaitOnStream(CUstream_st* stream);

 private:
  // Tells no observer.
  std::optional<absl::Status> Sleep(absl::Duration timeout);

  const std::shared_ptr<WaitObserver> observer_;
  Mutex mutex_;
  CondVar ended_;
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  std::vector<Callback> callbacks_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Completion> queued_ ABSL_GUARDED_BY(mutex_);  // Null unless that is expected.
  size_t chunks_to_queue_ ABSL_GUARDED_BY(mutex_) = 0;
  StreamWait stream_wait_ ABSL_GUARDED_BY(mutex_);  // From when all is queued until the end.
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_COMPLETION_H_
