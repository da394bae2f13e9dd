#include "models/torch_support.h"

#include <ATen/Context.h>

#include "base/status_macros.h"
#include "core/gpu/gpu.h"
#include "runtime/rank_placement.h"

namespace gradsync {

TensorView ViewOfTorch(const at::Tensor& dense) {
  return {.data = dense.data_ptr<float>(),
          .elements = dense.numel(),
          .type = DataType::kFloat32,
          .owner = std::make_shared<at::Tensor>(dense),
          .memory = dense.is_cuda() ? Memory::kCuda : Memory::kHost};
}

std::vector<NamedTensor> ViewOfTorch(const std::vector<Network::Variable>& variables) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(variables.size());
  for (const auto& [name, tensor] : variables) {
    const TensorView values = ViewOfTorch(tensor);
    tensors.push_back({{.name = name, .shape = tensor.sizes().vec(), .memory = values.memory},
                       values,
                       /*channels_last=*/tensor.dim() == 4});
  }
  return tensors;
}

absl::StatusOr<std::shared_ptr<const Gpu>> OpenGpuOf(const Job& job, int rank) {
  if (job.device != Device::kCuda) return nullptr;
  ASSIGN_OR_RETURN(const int index, GpuOf(rank, InLab(job.placement)));
  if (!at::hasCUDA()) return absl::FailedPreconditionError("LibTorch cannot use the GPU");
  return Gpu::Open(index);
}

}  // namespace gradsync
