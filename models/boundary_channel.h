#ifndef GRADSYNC_MODELS_BOUNDARY_CHANNEL_H_
#define GRADSYNC_MODELS_BOUNDARY_CHANNEL_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/boundary_exchange.h"
#include "worker/workload.h"

namespace gradsync {

// The rows that cross a part's boundary at one layer, in one direction: features on their way
// forward, or gradients on their way back. These calls may throw.
class BoundaryChannel {
 public:
  struct Shape {
    int stage = 0;
    int64_t width = 0;
    // Where each peer's rows start, from 0, and where the last one's end.
    std::span<const int32_t> out_offsets;
    std::span<const int32_t> in_offsets;
  };

  // `stale` is undefined for exact values. Otherwise it holds what has come, and a new arrival
  // leaves the share `smoothing` of the old there. `neighbours` must outlive the channel.
  BoundaryChannel(const Shape& shape, at::Device device, const Neighbours& neighbours,
                  at::Tensor stale, double smoothing);

  // Both send `rows`, and give rows that are valid until the next call. The first is a step's: if
  // the values are stale, it waits only for those that the last step asked for. The second is an
  // evaluation's, after Drain: it gives fresh ones, and leaves the stale as they are.
  absl::StatusOr<at::Tensor> Swap(const at::Tensor& rows);
  absl::StatusOr<at::Tensor> SwapFresh(const at::Tensor& rows);

  absl::Status Drain();

 private:
  Ticket Start(const at::Tensor& rows);

  const int stage_;
  const at::Device device_;
  const Neighbours& neighbours_;
  const at::Tensor stale_;
  const double smoothing_;
  // In host memory, which for a GPU is pinned.
  at::Tensor out_;
  at::Tensor in_;
  std::vector<Parcel> parcels_;
  std::optional<Ticket> pending_;
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_BOUNDARY_CHANNEL_H_
