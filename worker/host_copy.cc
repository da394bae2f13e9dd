#include "worker/host_copy.h"

#include <memory>
#include <span>

#include "base/status_macros.h"
#include "core/data_type.h"

namespace gradsync {
namespace {

std::span<std::byte> BytesIn(const TensorView& view) {
  return {static_cast<std::byte*>(view.data),
          static_cast<size_t>(view.elements * SizeOf(view.type))};
}

absl::Status AwaitCopies(const Gpu* gpu) {
  if (gpu == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Gpu::Event end, gpu->Record(/*stream=*/nullptr));
  return end->Wait();
}

}  // namespace

absl::StatusOr<std::vector<NamedTensor>> InHostMemory(const Gpu* gpu,
                                                      std::vector<NamedTensor> tensors) {
  for (NamedTensor& tensor : tensors) {
    if (tensor.values.memory == Memory::kHost) continue;
    const std::span original = BytesIn(tensor.values);
    const auto copy = std::make_shared<std::vector<std::byte>>(original.size());
    RETURN_IF_ERROR(gpu->CopyToHost(/*stream=*/nullptr, original, copy->data()));
    tensor.values = {copy->data(), tensor.values.elements, tensor.values.type, copy};
    tensor.spec.memory = Memory::kHost;
  }
  RETURN_IF_ERROR(AwaitCopies(gpu));
  return tensors;
}

absl::Status CopyBack(const Gpu* gpu, const std::vector<NamedTensor>& on_host,
                      const std::vector<NamedTensor>& tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].values.memory == Memory::kHost) continue;
    RETURN_IF_ERROR(gpu->CopyToGpu(/*stream=*/nullptr, BytesIn(on_host[i].values),
                                   BytesIn(tensors[i].values).data()));
  }
  return AwaitCopies(gpu);
}

}  // namespace gradsync
