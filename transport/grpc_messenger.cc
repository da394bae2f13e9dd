#include "transport/grpc_messenger.h"

#include <grpcpp/generic/callback_generic_service.h>

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/interfaces.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "control/client_stream.h"
#include "control/grpc_setup.h"
#include "transport/frame_reader.h"

namespace gradsync {
namespace {

constexpr char kMethod[] = "/gradsync.v1.Peer/Send";

// Passes messages and errors from gRPC's threads to the polling thread.
class Inbox {
 public:
  struct Message {
    int peer = 0;
    std::vector<grpc::Slice> slices;
  };

  explicit Inbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void Add(Message message) {
    {
      MutexLock lock(mutex_);
      messages_.push_back(std::move(message));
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

  // Returns an error only after all messages, since a peer may have sent everything before it left.
  absl::StatusOr<std::vector<Message>> Take() {
    MutexLock lock(mutex_);
    if (messages_.empty()) RETURN_IF_ERROR(error_);
    return std::exchange(messages_, {});
  }

 private:
  const std::function<void()> wake_;
  Mutex mutex_;
  std::vector<Message> messages_ ABSL_GUARDED_BY(mutex_);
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
    Inbox::Message message{peer_};
    if (!ok || !message_.Dump(&message.slices).ok()) return Finish(grpc::Status::OK);
    message_.Clear();
    inbox_.Add(std::move(message));
    StartRead(&message_);
  }

  void OnDone() override { delete this; }

  const int peer_;
  Inbox& inbox_;
  grpc::ByteBuffer message_;
};

// The peer never writes on this stream.
class OutgoingStream final : public ChunkStream {
 public:
  OutgoingStream(int rank, int peer, const std::string& target, const Access& access, Inbox& inbox)
      : ChunkStream(rank, absl::StrCat("rank ", peer), target, kMethod, access), inbox_(inbox) {
    Open();
  }

  ~OutgoingStream() override {
    context_.TryCancel();
    AwaitEnd();
  }

 private:
  void OnEnded(const absl::Status& status) override {
    inbox_.Fail(Explain(status, InterfaceAdvice()));
  }

  Inbox& inbox_;
};

absl::Status Deliver(const Inbox::Message& message, Receiver& receiver) {
  FrameReader reader(message.peer);
  for (const grpc::Slice& slice : message.slices) {
    for (auto rest = std::as_bytes(std::span(slice.begin(), slice.end())); !rest.empty();) {
      const size_t bytes = std::min(rest.size(), reader.Space().size());
      std::ranges::copy(rest.first(bytes), reader.Space().begin());
      rest = rest.subspan(bytes);
      RETURN_IF_ERROR(reader.Advance(bytes, receiver).status());
    }
  }
  if (!reader.in_message()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("rank ", message.peer, " sent part of a message"));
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
    // gRPC's cost is per message, so a credit waits to travel with the next chunk. Chunks are not
    // batched: a gRPC message is delivered only when it is complete, so the link would idle while
    // their credits are held up.
    if (payload.empty()) return;
    slices.emplace_back(payload.data(), payload.size());
    Flush(peer);
  }

  absl::StatusOr<bool> Poll(Receiver& receiver) override {
    ASSIGN_OR_RETURN(const std::vector<Inbox::Message> messages, inbox_.Take());
    for (const Inbox::Message& message : messages) RETURN_IF_ERROR(Deliver(message, receiver));
    while (!unsent_.empty()) Flush(unsent_.begin()->first);
    return !messages.empty();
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
