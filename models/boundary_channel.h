#ifndef GRADSYNC_MODELS_BOUNDARY_CHANNEL_H_
#define GRADSYNC_MODELS_BOUNDARY_CHANNEL_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/boundary_exchange.h"
#include "worker/trainer.h"

namespace gradsync {

// Exchanges the rows that cross a part's boundary at one layer, in one direction: features in the
// forward pass, or gradients in the backward pass. These calls may throw.
class BoundaryChannel {
 public:
  struct Shape {
    int stage = 0;
    int64_t width = 0;
    // Where each peer's rows start, from 0, and where the last one's end.
    std::span<const int32_t> out_offsets;
    std::span<const int32_t> in_offsets;
  };

  // Without the pipeline, `stale` is undefined. With it, `stale` holds the rows last received: each
  // arrival is blended in, and the old values keep the weight `smoothing`. `peers` must outlive the
  // channel.
  BoundaryChannel(const Shape& shape, at::Device device, const BoundaryPeers& peers,
                  at::Tensor stale, double smoothing);

  // Both send `rows`, and return the peers' rows, which are valid until the next call. Swap is for
  // training: with the pipeline, it returns the previous step's rows and waits only for those.
  // SwapFresh is for evaluation, after Drain: it returns current rows, and leaves `stale` as it is.
  absl::StatusOr<at::Tensor> Swap(const at::Tensor& rows);
  absl::StatusOr<at::Tensor> SwapFresh(const at::Tensor& rows);

  absl::Status Drain();

 private:
  Ticket Start(const at::Tensor& rows);

  const int stage_;
  const at::Device device_;
  const BoundaryPeers& peers_;
  const at::Tensor stale_;
  const double smoothing_;
  // In host memory, which for a GPU is pinned.
  at::Tensor out_;
  at::Tensor in_;
  std::vector<PeerBuffers> buffers_;
  std::optional<Ticket> pending_;
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_BOUNDARY_CHANNEL_H_
