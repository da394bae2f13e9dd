#include "ps/ps_backend.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace gradsync {
namespace {

// Returns the buffer as one fragment, or as none if it is empty.
Fragments Whole(const std::span<const std::byte>& bytes) {
  return {&bytes, bytes.empty() ? 0U : 1U};
}

// The connection to the shard inside this worker: a function call each way. The shard sends each
// result to every other pusher, which counts as this process's traffic: hence `copies_sent`.
class LocalConnection final : public ShardConnection {
 public:
  LocalConnection(ShardServer& shard, const Pusher& pusher, int pushers, SendWindow window,
                  Backend::Listener& listener)
      : ShardConnection(pusher.rank, std::move(window), /*copies_sent=*/pushers - 1, listener),
        shard_(shard),
        pusher_(pusher) {
    Check(shard_.Connect(pusher_, [this](const ChunkHeader& header, const Buffer& result) {
      OnResult(header, Whole(result.data));
    }));
  }

 private:
  void Send(const Chunk& chunk) override {
    Check(shard_.Push(pusher_, chunk.header, Whole(chunk.data)));
    OnSent();
  }

  void Check(const absl::Status& status) {
    if (!status.ok()) OnError(status);
  }

  ShardServer& shard_;
  const Pusher pusher_;
};

}  // namespace

PsBackend::PsBackend(const Options& options, PsWiring wiring, std::optional<ShardFanOut> fan_out)
    : fan_out_(fan_out.value_or(ShardFanOut{.pacing = kPsPacing.For(options, wiring.shrink),
                                            .shards = static_cast<int>(wiring.targets.size()),
                                            .own_index = wiring.own_index})),
      pusher_{wiring.rank, options.deterministic ? SumOrder::kRank : SumOrder::kArrival,
              wiring.summed_workers, options.server_optimizer, wiring.job_rank},
      wiring_(std::move(wiring)) {}

void PsBackend::Attach(Listener& listener) {
  connections_.resize(fan_out_.shards);
  for (int shard = 0; shard < fan_out_.shards; ++shard) {
    if (wiring_.targets[shard].address.empty()) continue;
    connections_[shard] =
        wiring_.own_shard != nullptr && shard == wiring_.own_index
            ? std::make_unique<LocalConnection>(*wiring_.own_shard, pusher_, wiring_.pushers,
                                                fan_out_.NewWindow(), listener)
            : MakeRemoteConnection(absl::StrCat(wiring_.shard_name, " ", shard),
                                   wiring_.targets[shard], wiring_.access, pusher_,
                                   fan_out_.NewWindow(), listener);
  }
}

void PsBackend::Start(std::vector<Chunk> chunks) {
  std::vector<std::vector<Chunk>> by_turn(fan_out_.shards);
  for (Chunk& chunk : chunks) by_turn[fan_out_.TurnOf(chunk.owner)].push_back(std::move(chunk));
  for (std::vector<Chunk>& batch : by_turn) {
    if (batch.empty()) continue;
    ShardConnection& connection = *connections_[batch.front().owner];
    connection.Start(std::move(batch));
  }
}

void PsBackend::Abort() {
  for (const std::unique_ptr<ShardConnection>& connection : connections_) {
    if (connection != nullptr) connection->Close();
  }
}

void PsBackend::Stop() {
  Abort();
  for (const std::unique_ptr<ShardConnection>& connection : connections_) {
    if (connection != nullptr) connection->Join();
  }
  if (wiring_.own_shard != nullptr) wiring_.own_shard->Stop();
}

}  // namespace gradsync
