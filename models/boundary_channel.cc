#include "models/boundary_channel.h"

#include <ATen/ops/empty.h>

#include <array>
#include <memory>
#include <utility>

#include "core/status_macros.h"

namespace gradsync {

BoundaryChannel::BoundaryChannel(const Shape& shape, at::Device device,
                                 const Neighbours& neighbours, at::Tensor stale, double smoothing)
    : stage_(shape.stage),
      device_(device),
      neighbours_(neighbours),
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
    const Parcel parcel = {peer, share_of(out_, shape.out_offsets),
                           share_of(in_, shape.in_offsets)};
    if (!parcel.out.empty() || !parcel.in.empty()) parcels_.push_back(parcel);
  }
}

absl::StatusOr<at::Tensor> BoundaryChannel::Swap(const at::Tensor& rows) {
  if (!stale_.defined()) {
    RETURN_IF_ERROR(neighbours_.await(Start(rows), stage_));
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
  RETURN_IF_ERROR(neighbours_.await(*pending, stage_));
  if (smoothing_ == 0) {
    stale_.copy_(in_);
  } else {
    stale_.lerp_(in_.to(device_), 1 - smoothing_);
  }
  return absl::OkStatus();
}

// The copy from a GPU waits for it.
Ticket BoundaryChannel::Start(const at::Tensor& rows) {
  out_.copy_(rows);
  return neighbours_.exchange->Swap(
      parcels_, std::make_shared<std::array<at::Tensor, 2>>(std::array{out_, in_}));
}

}  // namespace gradsync
