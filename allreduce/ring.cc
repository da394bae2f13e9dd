#include "allreduce/ring.h"

#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/kernels.h"
#include "core/status_macros.h"

namespace gradsync {

Ring::Ring(ProtocolContext context)
    : context_(std::move(context)),
      previous_((context_.rank + context_.workers - 1) % context_.workers),
      next_((context_.rank + 1) % context_.workers),
      scheduler_(context_.window_bytes) {}

absl::Status Ring::Start(Chunk chunk) {
  const ChunkId id = chunk.header.id;
  Active& active = active_[id] = {.chunk = std::move(chunk)};
  if (active.chunk.owner != previous_) return AddPartialIfReady(id);
  PassOn(active, Stage::kAwaitingResult);
  return absl::OkStatus();
}

absl::StatusOr<std::span<std::byte>> Ring::Place(int peer, const Envelope& envelope) {
  const ChunkHeader& header = envelope.chunk;
  if (peer != previous_) return Unexpected(peer, envelope);
  if (envelope.kind == kPartial) {
    const auto [partial, added] =
        partials_.try_emplace(header.id, Partial{header, pool_.Take(header.bytes)});
    if (!added) return Unexpected(peer, envelope);
    return partial->second.buffer.data;
  }
  // The result contains this rank's partial sum, so that has been read and may be overwritten.
  const auto active = active_.find(header.id);
  if (envelope.kind != kResult || active == active_.end() ||
      active->second.stage != Stage::kAwaitingResult) {
    return Unexpected(peer, envelope);
  }
  RETURN_IF_ERROR(CheckSame(header, peer, active->second.chunk.header, context_.rank));
  return active->second.chunk.data;
}

absl::Status Ring::Receive(int peer, const Envelope& envelope) {
  const ChunkId id = envelope.chunk.id;
  if (envelope.kind == kPartial && partials_.contains(id)) {
    partials_[id].arrived = true;
    RETURN_IF_ERROR(AddPartialIfReady(id));
    if (partials_.contains(id)) Answer(envelope.chunk, kParked);
    return absl::OkStatus();
  }
  const auto found = active_.find(id);
  if (found == active_.end()) return Unexpected(peer, envelope);
  Active& active = found->second;
  if (envelope.kind == kResult) {
    Answer(envelope.chunk, kCredit);
    active.stage = Stage::kHasResult;
    if (next_ != active.chunk.owner) PassOn(active, Stage::kHasResult);
  } else if (envelope.kind == kCredit && scheduler_.Credit(id)) {
    ++active.credits;
    SendWhatFits();
  } else if (envelope.kind == kParked && scheduler_.Park(id)) {
    SendWhatFits();
  } else {
    return Unexpected(peer, envelope);
  }
  FinishIfDone(id);
  return absl::OkStatus();
}

absl::Status Ring::AddPartialIfReady(ChunkId id) {
  const auto partial = partials_.find(id);
  const auto found = active_.find(id);
  if (partial == partials_.end() || !partial->second.arrived || found == active_.end() ||
      found->second.stage != Stage::kAwaitingPartial) {
    return absl::OkStatus();
  }
  Active& active = found->second;
  const ChunkHeader& header = active.chunk.header;
  RETURN_IF_ERROR(CheckSame(partial->second.header, previous_, header, context_.rank));
  Answer(header, kCredit);
  Accumulate(header.type, header.op, partial->second.buffer.data, active.chunk.data);
  partials_.erase(partial);
  const bool owner = active.chunk.owner == context_.rank;
  if (owner) Finalize(header.type, header.op, context_.workers, active.chunk.data);
  PassOn(active, owner ? Stage::kHasResult : Stage::kAwaitingResult);
  return absl::OkStatus();
}

void Ring::PassOn(Active& active, Stage stage) {
  active.stage = stage;
  ++active.sends;
  scheduler_.Enqueue(active.chunk.header.id, active.chunk.header.bytes);
  SendWhatFits();
}

void Ring::SendWhatFits() {
  while (const std::optional<ChunkId> id = scheduler_.Next()) {
    const Active& active = active_.at(*id);
    context_.on_moving(*id);
    const Kind kind = active.stage == Stage::kHasResult ? kResult : kPartial;
    context_.sender->Send(next_, {active.chunk.header, context_.channel, kind}, active.chunk.data);
  }
}

void Ring::Answer(const ChunkHeader& header, Kind kind) {
  context_.sender->Send(previous_, {header, context_.channel, kind}, {});
}

void Ring::FinishIfDone(ChunkId id) {
  const Active& active = active_.at(id);
  if (active.stage != Stage::kHasResult || active.credits < active.sends) return;
  // The rank after the owner gets no partial sum, and the owner no result.
  const int owner = active.chunk.owner;
  const int receipts = (owner != previous_) + (owner != context_.rank);
  const int64_t bytes = active.chunk.header.bytes;
  const Traffic traffic = {active.sends * bytes, receipts * bytes};
  active_.erase(id);
  context_.on_done(id, traffic);
}

absl::Status Ring::Unexpected(int peer, const Envelope& envelope) const {
  return WithChunk(absl::InternalError(
                       absl::StrFormat("rank %d sent rank %d a ring message (kind %d) out of turn",
                                       peer, context_.rank, envelope.kind)),
                   envelope.chunk.id);
}

}  // namespace gradsync
