#ifndef GRADSYNC_ALLREDUCE_RELAY_H_
#define GRADSYNC_ALLREDUCE_RELAY_H_

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "allreduce/algorithms.h"
#include "allreduce/protocol.h"
#include "core/buffer_pool.h"
#include "core/scheduler.h"

namespace gradsync {

// Passes each chunk along its route by itself. The ranks are not in lockstep, every stage of a
// route works on some chunk at once, and an urgent chunk overtakes at every hop.
//
// A rank returns credit once it has used a payload. That bounds what it holds for chunks that it
// has not submitted yet, and tells the sender that its memory is free.
class Relay final : public Protocol {
 public:
  using RouteFinder = std::function<Route(int owner)>;

  // The kinds of its messages. The first two have a payload. kParked says that a partial sum has
  // arrived but cannot be added yet: see Scheduler::Park.
  enum Kind : uint32_t { kPartial, kResult, kParked, kCredit };

  Relay(ProtocolContext context, RouteFinder find_route)
      : context_(std::move(context)), find_route_(std::move(find_route)) {}

  absl::Status Start(Chunk chunk) override;
  absl::StatusOr<std::span<std::byte>> Place(int peer, const Envelope& envelope) override;
  absl::Status Receive(int peer, const Envelope& envelope) override;

 private:
  enum class Stage { kAwaitingPartials, kAwaitingResult, kReceivingResult, kHasResult };

  struct Active {
    Chunk chunk;
    const Route* route = nullptr;
    Stage stage = Stage::kAwaitingPartials;
    size_t added = 0;
    int sends = 0;
    int credits = 0;
  };

  // A partial sum may arrive before its chunk is submitted here, before its turn to be added, or
  // while the chunk's previous round still waits for credit.
  struct Partial {
    ChunkHeader header;
    Buffer buffer;
    bool arrived = false;
  };

  absl::Status AddArrivedPartials(ChunkId id);
  void ForwardResult(Active& active);
  void Enqueue(Active& active, int peer);
  void SendWhatFits(int peer);
  void Answer(int peer, const ChunkHeader& header, Kind kind);
  void FinishIfDone(ChunkId id);
  Scheduler& QueueTo(int peer);
  absl::Status Unexpected(int peer, const Envelope& envelope) const;

  const ProtocolContext context_;
  const RouteFinder find_route_;
  std::map<int, Route> routes_;      // By owner.
  std::map<int, Scheduler> queues_;  // By peer.
  BufferPool pool_;
  absl::flat_hash_map<ChunkId, Active> active_;
  absl::flat_hash_map<std::pair<ChunkId, int>, Partial> partials_;  // By chunk and peer.
};

}  // namespace gradsync

#endif  // GRADSYNC_ALLREDUCE_RELAY_H_
