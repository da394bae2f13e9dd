#include "models/boundary_channel.h"

#include <ATen/ops/empty.h>

#include <array>
#include <memory>
#include <utility>

#include "base/status_macros.h"

namespace gradsync {

BoundaryChannel::BoundaryChannel(const Shape& shape, at::Device device, const BoundaryPeers& peers,
                                 at::Tensor stale, double smoothing)
    : stage_(shape.stage),
      device_(device),
      peers_(peers),
      stale_(std::move(stale)),
      smoothing_(smoothing) {
  const at::TensorOptions host = at::dtype(at::kFloat).pinned_memory(device.is_cuda());
  out_ = at::empty({shape.out_offsets.back(), shape.width}, host);
  in_ = at::empty({shape.in_offsets.back(), shape.width}, host);
  for (int peer = 0; peer + 1 < std::ssize(shape.in_offsets); ++peer) {
    const auto share_of = [&](const at::Tensor& rows, std::span<const int32_t> offsets) {
      return std::span(rows.data_ptr<float>() + offsets[peer] * shape.width,
                       (offsets[peer + 1] - offsets[peer]) * shape.width);
    };
    const PeerBuffers of_peer = {peer, share_of(out_, shape.out_offsets),
                                 share_of(in_, shape.in_offsets)};
    if (!of_peer.out.empty() || !of_peer.in.empty()) buffers_.push_back(of_peer);
  }
}

absl::StatusOr<at::Tensor> BoundaryChannel::Swap(const at::Tensor& rows) {
  if (!stale_.defined()) {
    RETURN_IF_ERROR(peers_.await(Start(rows), stage_));
    return in_.to(device_);
  }
  RETURN_IF_ERROR(Drain());
  pending_ = Start(rows);
  return stale_;
}

absl::StatusOr<at::Tensor> BoundaryChannel::SwapFresh(const at::Tensor& rows) {
  RETURN_IF_ERROR(Start(rows).Wait());
  return in_.to(device_);
}

absl::Status BoundaryChannel::Drain() {
  const std::optional<Ticket> pending = std::exchange(pending_, std::nullopt);
  if (!pending) return absl::OkStatus();
  RETURN_IF_ERROR(peers_.await(*pending, stage_));
  if (smoothing_ == 0) {
    stale_.copy_(in_);
  } else {
    stale_.lerp_(in_.to(device_), 1 - smoothing_);
  }
  return absl::OkStatus();
}

// Copying `rows` from a GPU waits until the GPU has computed them.
Ticket BoundaryChannel::Start(const at::Tensor& rows) {
  out_.copy_(rows);
  return peers_.exchange->Swap(buffers_,
                               std::make_shared<std::array<at::Tensor, 2>>(std::array{out_, in_}));
}

}  // namespace gradsync
