#ifndef GRADSYNC_CORE_GPU_VENDOR_H_
#define GRADSYNC_CORE_GPU_VENDOR_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/gpu/vendor_calls.h"

// CUDA's driver and NCCL are loaded on first use, so nothing links them.

namespace gradsync {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GRADSYNC_POINTER_TO(result, name, parameters) decltype(&::name) name = nullptr;

struct CudaCalls {
  GRADSYNC_CUDA_CALLS(GRADSYNC_POINTER_TO)

  // Returns OK for CUDA_SUCCESS, and otherwise "`doing` failed" with the driver's message.
  absl::Status Check(CUresult result, const char* doing) const;
};

struct NcclCalls {
  GRADSYNC_NCCL_CALLS(GRADSYNC_POINTER_TO)
};

#undef GRADSYNC_POINTER_TO

// Each returns a table that lasts as long as the process, or NotFound saying what is missing.
absl::StatusOr<const CudaCalls*> LoadCuda();
absl::StatusOr<const NcclCalls*> LoadNccl();

}  // namespace gradsync

#endif  // GRADSYNC_CORE_GPU_VENDOR_H_
