#include "models/torch_support.h"

#include <ATen/Context.h>
#include <torch/version.h>

#include <cstdlib>

#include "base/status_macros.h"
#include "core/gpu/gpu.h"
#include "proto/report.pb.h"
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

at::Device DeviceOf(const Gpu* gpu) {
  return gpu == nullptr ? at::kCPU
                        : at::Device(at::kCUDA, static_cast<at::DeviceIndex>(gpu->index()));
}

EffectivePrecision PrecisionOn(const Gpu* gpu, const Training& training) {
  return EffectivePrecisionOf(training.precision.value_or(Precision::kFp32),
                              DescribeHardware(gpu != nullptr ? gpu->generation() : 0),
                              std::getenv("NVIDIA_TF32_OVERRIDE"));
}

void AddToResult(const EffectivePrecision& precision, v1::RankResult& result) {
  result.set_precision(NameOf(precision.value));
  if (precision.notice.empty()) return;
  v1::Notice& notice = *result.add_notices();
  notice.set_code(precision.emulated ? "precision_emulated" : "precision_changed");
  notice.set_message(precision.notice);
}

std::string TorchVersion() { return "LibTorch " TORCH_VERSION; }

}  // namespace gradsync
