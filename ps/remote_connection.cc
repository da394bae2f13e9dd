#include <grpcpp/generic/generic_stub_callback.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "control/grpc_setup.h"
#include "ps/shard_connection.h"
#include "ps/wire.h"

namespace gradsync {
namespace {

class RemoteConnection final : public ShardConnection,
                               private grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  RemoteConnection(const std::string& name, const ShardTarget& target, const Access& access,
                   const Pusher& pusher, SendWindow window, Backend::Listener& listener)
      : ShardConnection(pusher.rank, std::move(window), /*copies_sent=*/1, listener),
        name_(absl::StrCat(name, " at ", target.address)),
        advice_(target.advice),
        channel_(DialForChunks(target.address, access)),
        stub_(channel_) {
    AttachToken(access, context_);
    context_.AddMetadata(kRankMetadata, absl::StrCat(pusher.rank));
    if (pusher.order == SumOrder::kRank) context_.AddMetadata(kRankOrderMetadata, "1");
    context_.AddMetadata(kTermsMetadata, EncodeTerms(pusher));
    stub_.PrepareBidiStreamingCall(&context_, kPushPullMethod, {}, this);
    AddHold();  // For writes, which start outside reactions.
    StartRead(&incoming_);
    StartCall();
  }

  void Close() override {
    ShardConnection::Close();
    context_.TryCancel();
  }

  void Join() override {
    MutexLock lock(stream_mutex_);
    while (!done_) ended_.Wait(stream_mutex_);
  }

 private:
  void Send(const Chunk& chunk) override {
    MutexLock lock(stream_mutex_);
    if (!writable_) return;
    grpc::ByteBuffer message = EncodeChunk(chunk.header, chunk.data, chunk.keep_alive);
    outgoing_.Swap(&message);
    StartWrite(&outgoing_);
  }

  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    if (ok) OnSent();
  }

  void OnReadDone(bool ok) override {
    if (!ok) {
      {
        MutexLock lock(stream_mutex_);
        writable_ = false;
      }
      return RemoveHold();
    }
    const absl::StatusOr<DecodedChunk> chunk = DecodeChunk(incoming_);
    incoming_.Clear();
    if (chunk.ok()) {
      OnResult(chunk->header, chunk->payload);
    } else {
      OnError(chunk.status());
    }
    StartRead(&incoming_);
  }

  void OnDone(const grpc::Status& status) override {
    OnError(Explain(FromGrpc(status)));
    MutexLock lock(stream_mutex_);
    done_ = true;
    ended_.NotifyAll();
  }

  absl::Status Explain(const absl::Status& cause) const {
    if (ChunkOf(cause)) return cause;
    if (channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      return absl::UnavailableError(
          absl::StrCat("cannot reach ", name_, ": ", cause.message(), "; ", advice_));
    }
    return absl::UnavailableError(
        absl::StrCat("the stream to ", name_, " ended: ", cause.message()));
  }

  const std::string name_;
  const std::string advice_;
  const std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStubCallback stub_;
  grpc::ClientContext context_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  Mutex stream_mutex_;
  CondVar ended_;
  bool writable_ ABSL_GUARDED_BY(stream_mutex_) = true;
  bool done_ ABSL_GUARDED_BY(stream_mutex_) = false;
};

}  // namespace

std::unique_ptr<ShardConnection> MakeRemoteConnection(const std::string& name,
                                                      const ShardTarget& target,
                                                      const Access& access, const Pusher& pusher,
                                                      SendWindow window,
                                                      Backend::Listener& listener) {
  return std::make_unique<RemoteConnection>(name, target, access, pusher, std::move(window),
                                            listener);
}

}  // namespace gradsync
