#include "transport/swaps.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_format.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

enum Kind : uint32_t { kRequest, kData, kCredit };

// Weights' gradients share the link, and cannot overtake what is in flight. With a window that is a
// fixed share of the parcel, they wait for that share of its time at most, whatever the link's
// rate. Smaller chunks cost more of the CPU that computes.
constexpr size_t kChunksInParcel = 48;
constexpr int kChunksInFlight = 3;
constexpr size_t kLeastChunkElements = (32 << 10) / sizeof(float);
constexpr size_t kMostChunkElements = (1 << 20) / sizeof(float);

// Empty beyond the last.
template <typename Element>
std::span<Element> ChunkAt(std::span<Element> parcel, uint32_t index) {
  const size_t size =
      std::clamp(parcel.size() / kChunksInParcel, kLeastChunkElements, kMostChunkElements);
  const std::span<Element> rest = parcel.subspan(std::min(parcel.size(), index * size));
  return rest.first(std::min(size, rest.size()));
}

Envelope EnvelopeOf(Kind kind, ChunkId id, size_t bytes) {
  return {.chunk = {.id = id, .bytes = static_cast<int64_t>(bytes)}, .kind = kind};
}

// A parcel may be larger than a chunk's header can say, so its size takes two other fields.
Envelope RequestFor(uint32_t swap, uint64_t elements) {
  Envelope request = EnvelopeOf(kRequest, {swap}, sizeof(float));
  request.chunk.round = elements >> 32;
  request.chunk.signature = static_cast<uint32_t>(elements);
  return request;
}

uint64_t RequestedBy(const ChunkHeader& request) {
  return uint64_t{request.round} << 32 | request.signature;
}

absl::Status Unexpected(int peer) {
  return absl::InternalError(
      absl::StrFormat("rank %d sent a message that no boundary swap expects", peer));
}

}  // namespace

absl::Status Swaps::Start(const std::vector<Parcel>& parcels, std::function<void()> on_done) {
  const uint32_t swap = next_swap_++;
  Running& running = running_[swap] = {.on_done = std::move(on_done)};
  for (const Parcel& parcel : parcels) {
    running.parcels[parcel.peer] = parcel;
    running.bytes_left += static_cast<int64_t>(parcel.out.size_bytes() + parcel.in.size_bytes());
    if (!parcel.in.empty()) sender_.Send(parcel.peer, RequestFor(swap, parcel.in.size()), {});
  }
  while (const auto request = early_requests_.extract(swap)) {
    RETURN_IF_ERROR(Release(swap, request.mapped().first, request.mapped().second));
  }
  Count(swap, {});
  return absl::OkStatus();
}

absl::StatusOr<std::span<std::byte>> Swaps::Place(int peer, const Envelope& envelope) {
  const ChunkHeader& header = envelope.chunk;
  const std::span<float> place = ChunkAt(ParcelOf(header.id.group, peer).in, header.id.index);
  if (envelope.kind != kData || std::cmp_not_equal(place.size_bytes(), header.bytes))
    return Unexpected(peer);
  return std::as_writable_bytes(place);
}

absl::Status Swaps::Receive(int peer, const Envelope& envelope) {
  const ChunkHeader& header = envelope.chunk;
  const uint32_t swap = header.id.group;
  if (envelope.kind == kRequest) {
    // Numbers wrap round.
    const bool has_started = static_cast<int32_t>(swap - next_swap_) < 0;
    if (has_started) return Release(swap, peer, RequestedBy(header));
    early_requests_.emplace(swap, std::pair(peer, RequestedBy(header)));
    return absl::OkStatus();
  }
  if (envelope.kind == kData) {
    RETURN_IF_ERROR(Place(peer, envelope).status());
    sender_.Send(peer, EnvelopeOf(kCredit, header.id, header.bytes), {});
    Count(swap, {.bytes_received = header.bytes});
    return absl::OkStatus();
  }
  const auto scheduler = schedulers_.find(peer);
  if (envelope.kind != kCredit || scheduler == schedulers_.end() ||
      !scheduler->second.Credit(header.id)) {
    return Unexpected(peer);
  }
  SendWhatFits(peer);
  Count(swap, {.bytes_sent = header.bytes});
  return absl::OkStatus();
}

Parcel Swaps::ParcelOf(uint32_t swap, int peer) const {
  const auto running = running_.find(swap);
  if (running == running_.end() || !running->second.parcels.contains(peer)) return {};
  return running->second.parcels.at(peer);
}

absl::Status Swaps::Release(uint32_t swap, int peer, uint64_t expected_elements) {
  const std::span<const float> out = ParcelOf(swap, peer).out;
  if (out.size() != expected_elements) {
    return absl::InternalError(
        absl::StrFormat("rank %d expects %d values in a boundary swap, but this rank has %d for it",
                        peer, expected_elements, out.size()));
  }
  Scheduler& scheduler =
      schedulers_.try_emplace(peer, /*window_bytes=*/0, kChunksInFlight).first->second;
  for (uint32_t index = 0; !ChunkAt(out, index).empty(); ++index) {
    scheduler.Enqueue({swap, index}, static_cast<int64_t>(ChunkAt(out, index).size_bytes()));
  }
  SendWhatFits(peer);
  return absl::OkStatus();
}

void Swaps::SendWhatFits(int peer) {
  while (const std::optional<ChunkId> id = schedulers_.at(peer).Next()) {
    const std::span<const float> chunk = ChunkAt(ParcelOf(id->group, peer).out, id->index);
    sender_.Send(peer, EnvelopeOf(kData, *id, chunk.size_bytes()), std::as_bytes(chunk));
  }
}

void Swaps::Count(uint32_t swap, Traffic traffic) {
  on_traffic_(traffic);
  const auto running = running_.find(swap);
  running->second.bytes_left -= traffic.bytes_sent + traffic.bytes_received;
  if (running->second.bytes_left == 0) running_.extract(running).mapped().on_done();
}

}  // namespace gradsync
