#ifndef GRADSYNC_CONTROL_CLIENT_STREAM_H_
#define GRADSYNC_CONTROL_CLIENT_STREAM_H_

#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/support/client_callback.h>

#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "control/access.h"
#include "control/grpc_setup.h"

namespace gradsync {

// The client's end of a bidirectional gRPC call. It always has a read pending, and it queues
// writes, since gRPC allows only one in flight. Thread-safe.
//
// A subclass binds `context_` and itself to a method of a stub, and then calls Open. It must not be
// destroyed before AwaitEnd has seen the call end.
template <typename Request, typename Response>
class ClientStream : public grpc::ClientBidiReactor<Request, Response> {
 public:
  // Drops the message if the stream is broken or half-closed.
  void Write(Request message) {
    MutexLock lock(mutex_);
    if (!writable_) return;
    outbox_.emplace_back().Swap(&message);  // A ByteBuffer cannot be moved.
    if (outbox_.size() == 1) WriteNext();
  }

 protected:
  explicit ClientStream(const Access& access) { AttachToken(access, context_); }

  void Open() {
    this->AddHold();  // For writes, which start outside reactions.
    this->StartRead(&incoming_);
    this->StartCall();
  }

  bool HasQueuedWrites() {
    MutexLock lock(mutex_);
    return !outbox_.empty();
  }

  // Tells the server that nothing follows, once the queued messages are written.
  void HalfClose() {
    MutexLock lock(mutex_);
    closing_ = true;
    if (outbox_.empty()) WriteNext();
  }

  // Waits until OnEnded has returned, or for `timeout`.
  void AwaitEnd(absl::Duration timeout = absl::InfiniteDuration()) {
    const absl::Time deadline = Now() + timeout;
    MutexLock lock(mutex_);
    while (!done_ && Now() < deadline) ended_.WaitFor(mutex_, deadline - Now());
  }

  // gRPC's threads call these with no lock held. OnEnded is called once, after all the others.
  virtual void OnMessage(Response& /*message*/) {}
  virtual void OnWritten() {}
  virtual void OnEnded(const absl::Status& status) = 0;

  grpc::ClientContext context_;

 private:
  // Requires that no write is in flight.
  void WriteNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!writable_) return;
    if (!outbox_.empty()) {
      this->StartWrite(&outbox_.front());
    } else if (closing_) {
      writable_ = false;
      this->StartWritesDone();
    }
  }

  void OnWriteDone(bool ok) final {
    {
      Request written;  // Releases its payload once the lock is released.
      MutexLock lock(mutex_);
      written.Swap(&outbox_.front());
      outbox_.pop_front();
      if (!ok) writable_ = false;
      WriteNext();
    }
    if (ok) OnWritten();
  }

  void OnReadDone(bool ok) final {
    if (ok) {
      OnMessage(incoming_);
      return this->StartRead(&incoming_);
    }
    {
      MutexLock lock(mutex_);
      writable_ = false;
    }
    this->RemoveHold();
  }

  void OnDone(const grpc::Status& status) final {
    OnEnded(FromGrpc(status));
    MutexLock lock(mutex_);
    done_ = true;
    ended_.NotifyAll();
  }

  Response incoming_;

  Mutex mutex_;
  CondVar ended_;
  std::deque<Request> outbox_ ABSL_GUARDED_BY(mutex_);  // The first is being written.
  bool writable_ ABSL_GUARDED_BY(mutex_) = true;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

// A rank's stream of chunks to another process, whose messages are raw bytes. A subclass may add
// metadata before it calls Open.
class ChunkStream : public ClientStream<grpc::ByteBuffer, grpc::ByteBuffer> {
 protected:
  // Errors call the other process `name`.
  ChunkStream(int rank, std::string_view name, const std::string& target, const char* method,
              const Access& access)
      : ClientStream(access),
        name_(absl::StrCat(name, " at ", target)),
        channel_(DialForChunks(target, access)) {
    context_.AddMetadata(kRankMetadata, absl::StrCat(rank));
    grpc::GenericStubCallback(channel_).PrepareBidiStreamingCall(&context_, method, {}, this);
  }

  // Returns the error for the stream's end. It includes `advice` if the connection failed.
  absl::Status Explain(const absl::Status& cause, std::string_view advice) const {
    if (channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      return absl::UnavailableError(
          absl::StrCat("cannot reach ", name_, ": ", cause.message(), "; ", advice));
    }
    return absl::UnavailableError(
        absl::StrCat("the stream to ", name_, " ended: ", cause.message()));
  }

 private:
  const std::string name_;
  const std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_CLIENT_STREAM_H_
