#include "allreduce/relay.h"

#include <optional>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "core/kernels.h"

namespace gradsync {

absl::Status Relay::Start(Chunk chunk) {
  const auto [route, is_new] = routes_.try_emplace(chunk.owner);
  if (is_new) route->second = find_route_(chunk.owner);
  const ChunkId id = chunk.header.id;
  active_[id] = {.chunk = std::move(chunk), .route = &route->second};
  return AddArrivedPartials(id);
}

absl::StatusOr<std::span<std::byte>> Relay::Place(int peer, const Envelope& envelope) {
  const ChunkHeader& header = envelope.chunk;
  if (envelope.kind == kPartial) {
    const auto [partial, added] = partials_.try_emplace(
        {header.id, peer},
        Partial{header, context_.headers_only ? Buffer{} : pool_.Take(header.bytes)});
    if (!added) return Unexpected(peer, envelope);
    return partial->second.buffer.data;
  }
  // The result contains this rank's partial sum, so that has been read and may be overwritten.
  const auto active = active_.find(header.id);
  if (envelope.kind != kResult || active == active_.end() ||
      active->second.stage != Stage::kAwaitingResult || peer != active->second.route->result_from) {
    return Unexpected(peer, envelope);
  }
  RETURN_IF_ERROR(CheckSame(header, peer, active->second.chunk.header, context_.rank));
  active->second.stage = Stage::kReceivingResult;
  return active->second.chunk.data;
}

absl::Status Relay::Receive(int peer, const Envelope& envelope) {
  const ChunkId id = envelope.chunk.id;
  if (envelope.kind == kPartial && partials_.contains({id, peer})) {
    partials_[{id, peer}].arrived = true;
    RETURN_IF_ERROR(AddArrivedPartials(id));
    if (partials_.contains({id, peer})) Answer(peer, envelope.chunk, kParked);
    return absl::OkStatus();
  }
  const auto found = active_.find(id);
  if (found == active_.end()) return Unexpected(peer, envelope);
  Active& active = found->second;
  if (envelope.kind == kResult && active.stage == Stage::kReceivingResult) {
    Answer(peer, envelope.chunk, kCredit);
    ForwardResult(active);
  } else if (envelope.kind == kCredit && QueueTo(peer).Credit(id)) {
    ++active.credits;
    SendWhatFits(peer);
  } else if (envelope.kind == kParked && QueueTo(peer).Park(id)) {
    SendWhatFits(peer);
  } else {
    return Unexpected(peer, envelope);
  }
  FinishIfDone(id);
  return absl::OkStatus();
}

absl::Status Relay::AddArrivedPartials(ChunkId id) {
  const auto found = active_.find(id);
  if (found == active_.end() || found->second.stage != Stage::kAwaitingPartials) {
    return absl::OkStatus();
  }
  Active& active = found->second;
  const Route& route = *active.route;
  const ChunkHeader& header = active.chunk.header;
  for (; active.added < route.partials_from.size(); ++active.added) {
    const int peer = route.partials_from[active.added];
    const auto partial = partials_.find({id, peer});
    if (partial == partials_.end() || !partial->second.arrived) return absl::OkStatus();
    RETURN_IF_ERROR(CheckSame(partial->second.header, peer, header, context_.rank));
    Answer(peer, header, kCredit);
    Accumulate(header.type, header.op, partial->second.buffer.data, active.chunk.data);
    partials_.erase(partial);
  }
  if (route.partial_to == Route::kNobody) {
    Finalize(header.type, header.op, context_.workers, active.chunk.data);
    ForwardResult(active);
  } else {
    active.stage = Stage::kAwaitingResult;
    Enqueue(active, route.partial_to);
  }
  return absl::OkStatus();
}

void Relay::ForwardResult(Active& active) {
  active.stage = Stage::kHasResult;
  for (const int peer : active.route->result_to) Enqueue(active, peer);
}

void Relay::Enqueue(Active& active, int peer) {
  ++active.sends;
  QueueTo(peer).Enqueue(active.chunk.header.id, active.chunk.header.bytes);
  SendWhatFits(peer);
}

void Relay::SendWhatFits(int peer) {
  while (const std::optional<ChunkId> id = QueueTo(peer).Next()) {
    const Active& active = active_.at(*id);
    context_.on_moving(*id);
    const Kind kind = active.stage == Stage::kHasResult ? kResult : kPartial;
    context_.sender->Send(peer, {active.chunk.header, context_.channel, kind}, active.chunk.data);
  }
}

void Relay::Answer(int peer, const ChunkHeader& header, Kind kind) {
  context_.sender->Send(peer, {header, context_.channel, kind}, {});
}

void Relay::FinishIfDone(ChunkId id) {
  const Active& active = active_.at(id);
  if (active.stage != Stage::kHasResult || active.credits < active.sends) return;
  const int64_t receipts =
      std::ssize(active.route->partials_from) + (active.route->result_from != Route::kNobody);
  const int64_t bytes = active.chunk.header.bytes;
  const Traffic traffic = {active.sends * bytes, receipts * bytes};
  active_.erase(id);
  context_.on_done(id, traffic);
}

Scheduler& Relay::QueueTo(int peer) {
  return queues_.try_emplace(peer, context_.window_bytes).first->second;
}

absl::Status Relay::Unexpected(int peer, const Envelope& envelope) const {
  return WithChunk(
      absl::InternalError(absl::StrFormat("rank %d sent rank %d a message (kind %d) out of turn",
                                          peer, context_.rank, envelope.kind)),
      envelope.chunk.id);
}

}  // namespace gradsync
