#include "models/parameters.h"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "models/torch_support.h"
#include "proto/job.pb.h"

namespace gradsync {

absl::Status Parameters::AddStage(std::string name, std::vector<Network::Variable> variables,
                                  const v1::Job& job) {
  ASSIGN_OR_RETURN(optimizers_.emplace_back(),
                   MakeOptimizer(job.optimizer(), {job.momentum(), job.weight_decay()}));
  stages_.push_back({std::move(name), Expose(variables)});
  variables_.push_back(std::move(variables));
  return absl::OkStatus();
}

std::vector<NamedTensor> Parameters::OptimizerState() {
  std::vector<NamedTensor> state;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    std::vector<at::Tensor> values;
    for (const auto& [name, tensor] : variables_[stage]) values.push_back(FlatView(tensor));
    for (const Optimizer::Slot& slot : optimizers_[stage]->State(values)) {
      for (size_t i = 0; i < values.size(); ++i) {
        const NamedTensor& parameter = stages_[stage].parameters[i];
        NamedTensor tensor = slot.tensors[i].dim() == 0 ? NamedTensor{} : parameter;
        tensor.spec.name = absl::StrCat("optimizer.", parameter.spec.name, ".", slot.name);
        tensor.values = Expose(slot.tensors[i]);
        tensor.spec.memory = tensor.values.memory;
        state.push_back(std::move(tensor));
      }
    }
  }
  return state;
}

bool Parameters::Clip(double scale, double most_norm) {
  std::vector<at::Tensor> gradients;
  for (const std::vector<Network::Variable>& stage : variables_) {
    for (const auto& [name, tensor] : stage) gradients.push_back(FlatView(tensor.grad()));
  }
  const double norm =
      at::stack(at::_foreach_norm(gradients, 2)).to(at::kDouble).norm().item<double>() / scale;
  if (!std::isfinite(norm)) return false;
  // As torch.nn.utils.clip_grad_norm_ does.
  const double factor = std::min(1.0, most_norm / (norm + 1e-6)) / scale;
  if (factor != 1) at::_foreach_mul_(gradients, factor);
  return true;
}

absl::Status Parameters::Update(int stage, std::optional<double> learning_rate) {
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> gradients;
  for (const auto& [name, tensor] : variables_[stage]) {
    if (!tensor.grad().defined()) {
      return absl::FailedPreconditionError(absl::StrCat(name, " has no gradient to apply"));
    }
    values.push_back(FlatView(tensor));
    gradients.push_back(FlatView(tensor.grad()));
    // With no gradient to add to, autograd keeps the next one as its kernel wrote it.
    tensor.mutable_grad().reset();
  }
  if (learning_rate) optimizers_[stage]->Step(values, gradients, *learning_rate);
  return absl::OkStatus();
}

void Parameters::AdoptWeights(int stage) {
  for (const auto& [name, tensor] : variables_[stage]) {
    FlatView(tensor).copy_(FlatView(tensor.grad()));
    tensor.mutable_grad().reset();
  }
}

}  // namespace gradsync
