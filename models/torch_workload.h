#ifndef GRADSYNC_MODELS_TORCH_WORKLOAD_H_
#define GRADSYNC_MODELS_TORCH_WORKLOAD_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/workload.h"

namespace gradsync {

// Makes one rank's LibTorch workload for a resolved job, and sets the process's number of compute
// threads to the job's.
//
// Tensors have PyTorch's names and shapes. Those of four dimensions, the convolutions' weights, lie
// in memory channels-last: output by height by width by input.
absl::StatusOr<std::unique_ptr<Workload>> MakeTorchWorkload(const v1::Job& job, int rank);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_TORCH_WORKLOAD_H_
