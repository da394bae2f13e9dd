#include <utility>

#include "control/client_stream.h"
#include "ps/shard_connection.h"
#include "ps/wire.h"

namespace gradsync {
namespace {

class RemoteConnection final : public ShardConnection, private ChunkStream {
 public:
  RemoteConnection(const std::string& name, const ShardTarget& target, const Access& access,
                   const Pusher& pusher, SendWindow window, Backend::Listener& listener)
      : ShardConnection(pusher.rank, std::move(window), /*copies_sent=*/1, listener),
        ChunkStream(pusher.rank, name, target.address, kPushPullMethod, access),
        advice_(target.advice) {
    if (pusher.order == SumOrder::kRank) context_.AddMetadata(kRankOrderMetadata, "1");
    context_.AddMetadata(kTermsMetadata, EncodeTerms(pusher));
    Open();
  }

  void Close() override {
    ShardConnection::Close();
    context_.TryCancel();
  }

  void Join() override { AwaitEnd(); }

 private:
  void Send(const Chunk& chunk) override {
    Write(EncodeChunk(chunk.header, chunk.data, chunk.keep_alive));
  }

  void OnWritten() override { OnSent(); }

  void OnMessage(grpc::ByteBuffer& message) override {
    const absl::StatusOr<DecodedChunk> chunk = DecodeChunk(message);
    message.Clear();
    if (!chunk.ok()) return OnError(chunk.status());
    OnResult(chunk->header, chunk->payload);
  }

  void OnEnded(const absl::Status& status) override {
    OnError(ChunkOf(status) ? status : Explain(status, advice_));
  }

  const std::string advice_;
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
