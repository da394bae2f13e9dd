#include "transport/grpc_messenger.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/generic/generic_stub_callback.h>

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "control/grpc_setup.h"
#include "control/interfaces.h"
#include "core/mutex.h"
#include "core/status_macros.h"
#include "transport/frame_reader.h"

namespace gradsync {
namespace {

constexpr char kMethod[] = "/gradsync.v1.Peer/Send";

// What gRPC's threads leave for the one that polls.
class Inbox {
 public:
  struct Letter {
    int peer = 0;
    std::vector<grpc::Slice> slices;
  };

  explicit Inbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void Add(Letter letter) {
    {
      MutexLock lock(mutex_);
      letters_.push_back(std::move(letter));
    }
    wake_();
  }

  void Fail(const absl::Status& status) {
    {
      MutexLock lock(mutex_);
      error_.Update(status);
    }
    wake_();
  }

  // An error waits its turn: a peer may have sent all that we need before it went.
  absl::StatusOr<std::vector<Letter>> Take() {
    MutexLock lock(mutex_);
    if (letters_.empty()) RETURN_IF_ERROR(error_);
    return std::exchange(letters_, {});
  }

 private:
  const std::function<void()> wake_;
  Mutex mutex_;
  std::vector<Letter> letters_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
};

// Deletes itself.
class IncomingStream final : public grpc::ServerGenericBidiReactor {
 public:
  IncomingStream(const absl::StatusOr<int>& peer, Inbox& inbox)
      : peer_(peer.value_or(0)), inbox_(inbox) {
    peer.ok() ? StartRead(&message_) : Finish(ToGrpc(peer.status()));
  }

 private:
  void OnReadDone(bool ok) override {
    Inbox::Letter letter{peer_};
    if (!ok || !message_.Dump(&letter.slices).ok()) return Finish(grpc::Status::OK);
    message_.Clear();
    inbox_.Add(std::move(letter));
    StartRead(&message_);
  }

  void OnDone() override { delete this; }

  const int peer_;
  Inbox& inbox_;
  grpc::ByteBuffer message_;
};

class OutgoingStream final : private grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  OutgoingStream(int rank, int peer, const std::string& target, const Access& access, Inbox& inbox)
      : name_(absl::StrFormat("rank %d at %s", peer, target)),
        inbox_(inbox),
        channel_(DialForChunks(target, access)),
        stub_(channel_) {
    ShowToken(access, context_);
    context_.AddMetadata(kRankMetadata, absl::StrCat(rank));
    stub_.PrepareBidiStreamingCall(&context_, kMethod, {}, this);
    AddHold();  // For writes, which start outside reactions.
    // Nothing comes back, so this ends only with the stream.
    StartRead(&nothing_);
    StartCall();
  }

  ~OutgoingStream() override {
    context_.TryCancel();
    MutexLock lock(mutex_);
    while (!done_) ended_.Wait(mutex_);
  }

  void Write(const grpc::ByteBuffer& message) {
    MutexLock lock(mutex_);
    if (!writable_) return;
    queue_.push_back(message);
    if (queue_.size() == 1) StartWrite(&queue_.front());
  }

 private:
  void OnWriteDone(bool ok) override {
    MutexLock lock(mutex_);
    queue_.pop_front();
    if (!ok) writable_ = false;
    if (writable_ && !queue_.empty()) StartWrite(&queue_.front());
  }

  void OnReadDone(bool /*ok*/) override {
    {
      MutexLock lock(mutex_);
      writable_ = false;
    }
    RemoveHold();
  }

  void OnDone(const grpc::Status& status) override {
    const bool unreached =
        channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
    inbox_.Fail(absl::UnavailableError(
        unreached ? absl::StrCat("cannot reach ", name_, ": ", status.error_message(), "; ",
                                 InterfaceAdvice())
                  : absl::StrCat("the stream to ", name_, " ended: ", status.error_message())));
    MutexLock lock(mutex_);
    done_ = true;
    ended_.NotifyAll();
  }

  const std::string name_;
  Inbox& inbox_;
  const std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStubCallback stub_;
  grpc::ClientContext context_;
  grpc::ByteBuffer nothing_;

  Mutex mutex_;
  CondVar ended_;
  std::deque<grpc::ByteBuffer> queue_ ABSL_GUARDED_BY(mutex_);  // The first is being written.
  bool writable_ ABSL_GUARDED_BY(mutex_) = true;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

absl::Status Deliver(const Inbox::Letter& letter, Receiver& receiver) {
  FrameReader reader(letter.peer);
  for (const grpc::Slice& slice : letter.slices) {
    for (auto rest = std::as_bytes(std::span(slice.begin(), slice.end())); !rest.empty();) {
      const size_t bytes = std::min(rest.size(), reader.Space().size());
      std::ranges::copy(rest.first(bytes), reader.Space().begin());
      rest = rest.subspan(bytes);
      RETURN_IF_ERROR(reader.Advance(bytes, receiver).status());
    }
  }
  if (!reader.in_message()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("rank ", letter.peer, " sent part of a message"));
}

class StreamingMessenger final : public GrpcMessenger, private grpc::CallbackGenericService {
 public:
  StreamingMessenger(int rank, Address listen, Access access, std::function<void()> wake)
      : rank_(rank),
        access_(std::move(access)),
        address_(std::move(listen)),
        inbox_(std::move(wake)) {}

  ~StreamingMessenger() override {
    streams_.clear();
    if (server_ != nullptr) ShutDown(*server_);
  }

  absl::Status Start() {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kBulkArguments) builder.AddChannelArgument(name, value);
    builder.RegisterCallbackGenericService(this);
    ASSIGN_OR_RETURN(server_, Serve(builder, address_, access_, {.unix_socket = unix_socket_}));
    return absl::OkStatus();
  }

  const Address& address() const override { return address_; }
  const std::string& unix_socket() const override { return unix_socket_; }
  void SetPeers(std::vector<std::string> targets) override { targets_ = std::move(targets); }

  // Copies the payload, since gRPC may read a message even after its stream has ended.
  void Send(int peer, const Envelope& envelope, std::span<const std::byte> payload) override {
    if (peer < 0 || peer >= std::ssize(targets_)) {
      return inbox_.Fail(absl::InternalError(absl::StrCat("there is no rank ", peer)));
    }
    const StreamFrame frame{envelope, payload.size()};
    std::vector<grpc::Slice>& slices = unsent_[peer];
    slices.emplace_back(&frame, sizeof(frame));
    // gRPC's cost is by the message, so a credit travels with the next chunk. But a message is
    // heard only when it is whole, and one of several chunks would leave the link idle for their
    // credits.
    if (payload.empty()) return;
    slices.emplace_back(payload.data(), payload.size());
    Flush(peer);
  }

  absl::StatusOr<bool> Poll(Receiver& receiver) override {
    ASSIGN_OR_RETURN(const std::vector<Inbox::Letter> letters, inbox_.Take());
    for (const Inbox::Letter& letter : letters) RETURN_IF_ERROR(Deliver(letter, receiver));
    while (!unsent_.empty()) Flush(unsent_.begin()->first);
    return !letters.empty();
  }

  bool busy() const override { return !unsent_.empty(); }

  // Only Send and Poll touch payloads. The streams stay open, so that the peers hear of the
  // failure's cause before they see its effect.
  void Abort() override {}

 private:
  void Flush(int peer) {
    const std::vector<grpc::Slice> slices = std::move(unsent_.extract(peer).mapped());
    streams_.try_emplace(peer, rank_, peer, targets_[peer], access_, inbox_)
        .first->second.Write({slices.data(), slices.size()});
  }

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* call) override {
    return new IncomingStream(IdentifyCaller(access_, *call, call->method(), kMethod), inbox_);
  }

  const int rank_;
  const Access access_;
  Address address_;
  const std::string unix_socket_ = NewUnixSocket();
  std::vector<std::string> targets_;
  Inbox inbox_;
  std::map<int, std::vector<grpc::Slice>> unsent_;  // By peer.
  std::map<int, OutgoingStream> streams_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcMessenger>> GrpcMessenger::Listen(int rank, Address listen,
                                                                     const Access& access,
                                                                     std::function<void()> wake) {
  auto messenger =
      std::make_unique<StreamingMessenger>(rank, std::move(listen), access, std::move(wake));
  RETURN_IF_ERROR(messenger->Start());
  return messenger;
}

}  // namespace gradsync
