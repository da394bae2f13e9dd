#ifndef GRADSYNC_CORE_GPU_VENDOR_H_
#define GRADSYNC_CORE_GPU_VENDOR_H_

#ifdef GRADSYNC_VENDOR_HEADERS
#include <cuda.h>
#include <nccl.h>
#else
#include "core/gpu/vendor_abi.h"
#endif

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Every call that gradsync makes to the GPU's vendor. Both libraries are loaded on first use, so
// nothing links them. Another vendor would need another table, and the kernels of convert.h.

#define GRADSYNC_CUDA_CALLS(X)    \
  X(cuInit)                       \
  X(cuGetErrorString)             \
  X(cuDeviceGetCount)             \
  X(cuDeviceGet)                  \
  X(cuDeviceGetName)              \
  X(cuDeviceGetPCIBusId)          \
  X(cuDeviceGetAttribute)         \
  X(cuDevicePrimaryCtxRetain)     \
  X(cuDevicePrimaryCtxRelease_v2) \
  X(cuCtxPushCurrent_v2)          \
  X(cuCtxPopCurrent_v2)           \
  X(cuStreamCreateWithPriority)   \
  X(cuStreamDestroy_v2)           \
  X(cuStreamWaitEvent)            \
  X(cuStreamSynchronize)          \
  X(cuEventCreate)                \
  X(cuEventDestroy_v2)            \
  X(cuEventRecord)                \
  X(cuEventQuery)                 \
  X(cuEventSynchronize)           \
  X(cuEventElapsedTime)           \
  X(cuMemAlloc_v2)                \
  X(cuMemFree_v2)                 \
  X(cuMemHostAlloc)               \
  X(cuMemFreeHost)                \
  X(cuMemcpyHtoDAsync_v2)         \
  X(cuMemcpyDtoHAsync_v2)         \
  X(cuPointerGetAttribute)        \
  X(cuModuleLoadData)             \
  X(cuModuleUnload)               \
  X(cuModuleGetFunction)          \
  X(cuLaunchKernel)

#define GRADSYNC_NCCL_CALLS(X) \
  X(ncclGetVersion)            \
  X(ncclGetErrorString)        \
  X(ncclGetLastError)          \
  X(ncclGetUniqueId)           \
  X(ncclCommInitRankConfig)    \
  X(ncclCommGetAsyncError)     \
  X(ncclCommCount)             \
  X(ncclCommAbort)             \
  X(ncclGroupStart)            \
  X(ncclGroupEnd)              \
  X(ncclAllReduce)             \
  X(ncclBroadcast)

namespace gradsync {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GRADSYNC_POINTER_TO(name) decltype(&::name) name = nullptr;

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
