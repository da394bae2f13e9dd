#include "core/gpu/vendor.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

// Non-blocking communicators came with 2.14, but at first only the thread that had made a call
// could abort it.
constexpr int kOldestNccl = 21900;

class Library {
 public:
  // If the program has already loaded a library of this name, as PyTorch does, we share that copy.
  Library(const char* file, const char* absence)
      : file_(file), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) status_ = absl::NotFoundError(absl::StrCat(absence, ": ", dlerror()));
  }

  template <typename Function>
  void Find(const char* name, Function*& function) {
    if (!status_.ok()) return;
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function != nullptr) return;
    status_ = absl::NotFoundError(absl::StrCat(file_, " is too old: it lacks ", name));
  }

  const absl::Status& status() const { return status_; }

 private:
  const char* const file_;
  void* const handle_;
  absl::Status status_;
};

#define GRADSYNC_FIND(result, name, parameters) library.Find(#name, calls.name);

absl::StatusOr<CudaCalls> OpenCuda() {
  Library library("libcuda.so.1", "there is no NVIDIA driver");
  CudaCalls calls;
  GRADSYNC_CUDA_CALLS(GRADSYNC_FIND)
  RETURN_IF_ERROR(library.status());
  const absl::Status started = calls.Check(calls.cuInit(0), "starting CUDA");
  if (!started.ok()) return absl::NotFoundError(started.message());
  return calls;
}

absl::StatusOr<NcclCalls> OpenNccl() {
  Library library("libnccl.so.2", "NCCL is not installed");
  NcclCalls calls;
  GRADSYNC_NCCL_CALLS(GRADSYNC_FIND)
  RETURN_IF_ERROR(library.status());
  int version = 0;
  calls.ncclGetVersion(&version);
  if (version >= kOldestNccl) return calls;
  return absl::NotFoundError(absl::StrFormat("NCCL is %d.%d, but gradsync needs 2.%d or later",
                                             version / 10000, version / 100 % 100,
                                             kOldestNccl / 100 % 100));
}

}  // namespace

absl::Status CudaCalls::Check(CUresult result, const char* doing) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return absl::InternalError(absl::StrFormat("%s failed: %s (CUDA error %d)", doing,
                                             text != nullptr ? text : "unknown",
                                             static_cast<int>(result)));
}

absl::StatusOr<const CudaCalls*> LoadCuda() {
  static const auto& calls = *new absl::StatusOr<CudaCalls>(OpenCuda());
  RETURN_IF_ERROR(calls.status());
  return &*calls;
}

absl::StatusOr<const NcclCalls*> LoadNccl() {
  static const auto& calls = *new absl::StatusOr<NcclCalls>(OpenNccl());
  RETURN_IF_ERROR(calls.status());
  return &*calls;
}

}  // namespace gradsync
