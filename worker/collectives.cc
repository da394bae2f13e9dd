#include "worker/collectives.h"

#include <algorithm>

#include "base/status_macros.h"

namespace gradsync {

std::vector<TensorSpec> SpecsOf(const std::vector<NamedTensor>& tensors) {
  std::vector<TensorSpec> specs(tensors.size());
  std::ranges::transform(tensors, specs.begin(), &NamedTensor::spec);
  return specs;
}

absl::Status CombineAll(const std::vector<NamedTensor>& tensors, Combine how, KVStore& store) {
  std::vector<Ticket> tickets(tensors.size());
  std::ranges::transform(tensors, tickets.begin(), [&](const NamedTensor& tensor) {
    if (how == Combine::kFromRank0)
      return store.Broadcast(tensor.spec.name, tensor.values, /*root=*/0);
    return store.PushPull(tensor.spec.name, tensor.values,
                          how == Combine::kSum ? Reduce::kSum : Reduce::kMean);
  });
  for (const Ticket& ticket : tickets) RETURN_IF_ERROR(ticket.Wait());
  return absl::OkStatus();
}

absl::Status CombineOnce(const std::vector<NamedTensor>& tensors, Combine how, KVStore& store) {
  for (const Memory memory : {Memory::kHost, Memory::kCuda}) {
    std::vector<NamedTensor> group = tensors;
    std::erase_if(group, [&](const NamedTensor& tensor) { return tensor.spec.memory != memory; });
    if (group.empty()) continue;
    RETURN_IF_ERROR(store.Init(SpecsOf(group)));
    RETURN_IF_ERROR(CombineAll(group, how, store));
    RETURN_IF_ERROR(store.Release(group.front().spec.name));
  }
  return absl::OkStatus();
}

}  // namespace gradsync
