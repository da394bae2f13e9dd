#ifndef GRADSYNC_RUNTIME_NCCL_STEERING_H_
#define GRADSYNC_RUNTIME_NCCL_STEERING_H_

#include "absl/status/status.h"
#include "gradsync/options.h"

namespace gradsync {

// Sets NCCL's variables by the options' interface and transport now, and not only once a key is on
// a GPU. NCCL reads them once for the whole process, and PyTorch's process group may start it
// first.
//
// If NCCL `has_started` already with other settings, this changes nothing. It is then
// FailedPrecondition if the job's gradients would travel by NCCL.
absl::Status SteerNccl(const Options& options, bool has_started);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_NCCL_STEERING_H_
