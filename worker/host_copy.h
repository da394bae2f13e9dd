#ifndef GRADSYNC_WORKER_HOST_COPY_H_
#define GRADSYNC_WORKER_HOST_COPY_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/gpu/gpu.h"
#include "worker/trainer.h"

namespace gradsync {

// These let the CPU read and write tensors that may be on a GPU. They wait for the GPU's default
// stream. `gpu` may be null if no tensor is on one.

// Returns the same tensors, with a copy in host memory in place of each that is on the GPU.
absl::StatusOr<std::vector<NamedTensor>> InHostMemory(const Gpu* gpu,
                                                      std::vector<NamedTensor> tensors);

// Copies `on_host`, which InHostMemory made from `tensors`, back into them.
absl::Status CopyBack(const Gpu* gpu, const std::vector<NamedTensor>& on_host,
                      const std::vector<NamedTensor>& tensors);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_HOST_COPY_H_
