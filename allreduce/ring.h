#ifndef GRADSYNC_ALLREDUCE_RING_H_
#define GRADSYNC_ALLREDUCE_RING_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "allreduce/protocol.h"
#include "core/buffer_pool.h"
#include "core/scheduler.h"

namespace gradsync {

// A ring in which each chunk travels by itself. A partial sum sets out from the rank after the
// chunk's owner, and each rank adds its copy until the owner has the result, which then goes round
// once more. With owners spread evenly every link carries 2(n-1)/n of the data, as in the classic
// ring; but no rank waits for a lockstep, and an urgent chunk overtakes at every hop.
//
// A rank returns credit once it has used a payload. That bounds what it holds for chunks that it
// has not submitted yet, and tells the sender that its memory is free.
class Ring final : public Protocol {
 public:
  explicit Ring(ProtocolContext context);

  absl::Status Start(Chunk chunk) override;
  absl::StatusOr<std::span<std::byte>> Place(int peer, const Envelope& envelope) override;
  absl::Status Receive(int peer, const Envelope& envelope) override;

 private:
  enum Kind : uint32_t { kPartial, kResult, kParked, kCredit };
  enum class Stage { kAwaitingPartial, kAwaitingResult, kHasResult };

  struct Active {
    Chunk chunk;
    Stage stage = Stage::kAwaitingPartial;
    int sends = 0;
    int credits = 0;
  };

  // The previous rank's partial sum. It may come before its chunk is submitted here, or while the
  // chunk's last round still waits for credit.
  struct Partial {
    ChunkHeader header;
    Buffer buffer;
    bool arrived = false;
  };

  absl::Status AddPartialIfReady(ChunkId id);
  void PassOn(Active& active, Stage stage);
  void SendWhatFits();
  void Answer(const ChunkHeader& header, Kind kind);
  void FinishIfDone(ChunkId id);
  absl::Status Unexpected(int peer, const Envelope& envelope) const;

  const ProtocolContext context_;
  const int previous_;
  const int next_;
  Scheduler scheduler_;
  BufferPool pool_;
  absl::flat_hash_map<ChunkId, Active> active_;
  absl::flat_hash_map<ChunkId, Partial> partials_;
};

}  // namespace gradsync

#endif  // GRADSYNC_ALLREDUCE_RING_H_
