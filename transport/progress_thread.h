#ifndef GRADSYNC_TRANSPORT_PROGRESS_THREAD_H_
#define GRADSYNC_TRANSPORT_PROGRESS_THREAD_H_

#include <atomic>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "base/mutex.h"
#include "core/completion.h"

namespace gradsync {

// While nothing advances, the sleep between polls doubles from the shortest to the longest. Every
// wake-up interrupts compute, so the sleeps are long unless the caller is blocked.
inline constexpr absl::Duration kShortestNap = absl::Microseconds(50);
inline constexpr absl::Duration kLongestNapWhileBlocked = absl::Microseconds(200);
inline constexpr absl::Duration kLongestNapWhileComputing = absl::Milliseconds(2);

// Something that advances only when polled.
class Poller {
 public:
  // Later values ask for faster polling. While a GPU computes, polling on the CPU costs it nothing.
  enum class Activity { kIdle, kWaiting, kWaitingBesideGpu, kAdvanced };

  virtual Activity Poll() = 0;

 protected:
  ~Poller() = default;
};

// Runs tasks in order and polls between them, without taking the CPU from compute. It sleeps after
// a poll that finds nothing, and spins only while a caller is blocked and the process has a core to
// itself.
class ProgressThread final : public WaitObserver {
 public:
  ProgressThread();
  // Runs the tasks that remain.
  ~ProgressThread() override;

  void Post(absl::AnyInvocable<void()> task);

  // Posts `task` and waits for it. Do not call this from a task.
  void Call(absl::FunctionRef<void()> task);

  // Call these only from a task.
  void Add(Poller& poller) { pollers_.push_back(&poller); }
  void Remove(Poller& poller) { std::erase(pollers_, &poller); }

  // Whether this process has a core that no other process of the job needs.
  void set_may_spin(bool may_spin) { may_spin_ = may_spin; }

  void BeginWait() override;
  void EndWait() override { --waiters_; }

 private:
  void Run();
  void Rest(Poller::Activity activity, absl::Duration& nap) ABSL_LOCKS_EXCLUDED(mutex_);

  Mutex mutex_;
  CondVar woken_;
  std::vector<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool nudged_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<int> waiters_ = 0;
  std::atomic<bool> may_spin_ = false;
  std::vector<Poller*> pollers_;
  std::thread thread_;
};

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_PROGRESS_THREAD_H_
