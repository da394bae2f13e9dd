#include "core/completion.h"

#include "base/clock.h"

namespace gradsync {

void WaitCounter::BeginWait() {
  {
    MutexLock lock(mutex_);
    if (begun_++ == ended_) blocked_since_ = Now();
  }
  if (next_) next_->BeginWait();
}

void WaitCounter::EndWait() {
  {
    MutexLock lock(mutex_);
    if (++ended_ == begun_) blocked_ += Now() - blocked_since_;
  }
  if (next_) next_->EndWait();
}

absl::Duration WaitCounter::blocked() const {
  MutexLock lock(mutex_);
  return blocked_;
}

Ticket Completion::Ended(const absl::Status& status) {
  const auto completion = std::make_shared<Completion>(nullptr);
  completion->End(status);
  return completion->ticket();
}

void Completion::End(const absl::Status& status) {
  std::vector<Callback> callbacks;
  std::shared_ptr<Completion> never_queued;
  StreamWait outdated;
  {
    MutexLock lock(mutex_);
    status_ = status;
    callbacks.swap(callbacks_);
    outdated.swap(stream_wait_);
    if (std::exchange(chunks_to_queue_, 0) > 0) never_queued = queued_;
  }
  outdated = nullptr;
  ended_.NotifyAll();
  if (never_queued) never_queued->End(status);
  for (const Callback& callback : callbacks) callback(status);
}

void Completion::ExpectQueued(size_t chunks) {
  MutexLock lock(mutex_);
  queued_ = std::make_shared<Completion>(observer_);
  chunks_to_queue_ = chunks;
}

void Completion::NoteQueued(StreamWait wait) {
  std::shared_ptr<Completion> queued;
  {
    MutexLock lock(mutex_);
    if (chunks_to_queue_ == 0) return;
    if (--chunks_to_queue_ > 0) return;
    stream_wait_ = std::move(wait);
    queued = queued_;
  }
  queued->End(absl::OkStatus());
}

Ticket Completion::Queued() {
  MutexLock lock(mutex_);
  return queued_ ? queued_->ticket() : ticket();
}

absl::Status Completion::WaitOnStream(CUstream_st* stream) {
  Queued().Wait().IgnoreError();  // This ticket ends with the same error.
  StreamWait wait;
  {
    MutexLock lock(mutex_);
    wait = stream_wait_;
  }
  return wait && wait(stream) ? absl::OkStatus() : ticket().Wait();
}

std::optional<absl::Status> Completion::WaitFor(absl::Duration timeout) {
  std::optional<absl::Status> status = Sleep(absl::ZeroDuration());
  if (status || timeout <= absl::ZeroDuration()) return status;
  if (observer_) observer_->BeginWait();
  status = Sleep(timeout);
  if (observer_) observer_->EndWait();
  return status;
}

std::optional<absl::Status> Completion::WaitUnless(const Ticket& ticket, absl::Duration period,
                                                   absl::FunctionRef<bool()> gives_up) {
  std::optional<absl::Status> status = ticket.WaitFor(absl::ZeroDuration());
  if (status) return status;
  Completion& completion = *ticket.completion_;
  if (completion.observer_) completion.observer_->BeginWait();
  while (!(status = completion.Sleep(period)) && !gives_up()) continue;
  if (completion.observer_) completion.observer_->EndWait();
  return status;
}

std::optional<absl::Status> Completion::Sleep(absl::Duration timeout) {
  MutexLock lock(mutex_);
  if (status_ || timeout <= absl::ZeroDuration()) return status_;
  const absl::Time deadline = Now() + timeout;
  while (!status_ && Now() < deadline) ended_.WaitFor(mutex_, deadline - Now());
  return status_;
}

void Completion::OnDone(Callback callback) {
  absl::Status status;
  {
    MutexLock lock(mutex_);
    if (!status_) {
      callbacks_.push_back(std::move(callback));
      return;
    }
    status = *status_;
  }
  callback(status);
}

absl::Status Ticket::Wait() const { return *WaitFor(absl::InfiniteDuration()); }

std::optional<absl::Status> Ticket::WaitFor(absl::Duration timeout) const {
  return completion_ ? completion_->WaitFor(timeout) : absl::OkStatus();
}

void Ticket::OnDone(std::function<void(const absl::Status&)> callback) const {
  if (!completion_) return callback(absl::OkStatus());
  completion_->OnDone(std::move(callback));
}

Ticket Ticket::Queued() const { return completion_ ? completion_->Queued() : Ticket(); }

absl::Status Ticket::WaitOnStream(CUstream_st* stream) const {
  return completion_ ? completion_->WaitOnStream(stream) : absl::OkStatus();
}

}  // namespace gradsync
