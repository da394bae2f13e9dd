// Names each GPU and NCCL's version, or says what is missing.

#include <cstdio>

#include "base/status_macros.h"
#include "core/gpu/gpu.h"
#include "core/gpu/vendor.h"

namespace gradsync {
namespace {

absl::Status Probe() {
  ASSIGN_OR_RETURN(const int gpus, CountGpus());
  for (int index = 0; index < gpus; ++index) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Gpu> gpu, Gpu::Open(index));
    std::printf("GPU %d: %s\n", index, gpu->description().c_str());
  }
  ASSIGN_OR_RETURN(const NcclCalls* const nccl, LoadNccl());
  int version = 0;
  nccl->ncclGetVersion(&version);
  std::printf("NCCL %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradsync

int main() {
  const absl::Status status = gradsync::Probe();
  if (status.ok()) return 0;
  std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return 1;
}
