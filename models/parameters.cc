#include "models/parameters.h"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "models/torch_support.h"

namespace gradsync {

void Parameters::AddStage(std::string name, std::vector<Network::Variable> variables) {
  stages_.push_back({std::move(name), ViewOfTorch(variables)});
  variables_.push_back(std::move(variables));
  states_.emplace_back();
}

Parameters::State& Parameters::StateOf(int stage) {
  State& state = states_[stage];
  if (!state.empty()) return state;
  for (const auto& [name, tensor] : variables_[stage]) {
    const at::Tensor values = FlatView(tensor);
    if (training_.optimizer == OptimizerKind::kAdam) {
      state["exp_avg"].push_back(at::zeros_like(values));
      state["exp_avg_sq"].push_back(at::zeros_like(values));
      state["step"].push_back(at::zeros({}, values.options()));
    } else if (training_.momentum != 0) {
      state["momentum_buffer"].push_back(at::zeros_like(values));
    }
  }
  return state;
}

std::vector<NamedTensor> Parameters::OptimizerState() {
  std::vector<NamedTensor> named;
  for (int stage = 0; stage < std::ssize(stages_); ++stage) {
    for (const auto& [slot, tensors] : StateOf(stage)) {
      for (size_t i = 0; i < tensors.size(); ++i) {
        const NamedTensor& parameter = stages_[stage].parameters[i];
        NamedTensor& tensor = named.emplace_back(tensors[i].dim() == 0 ? NamedTensor{} : parameter);
        tensor.spec.name = absl::StrCat("optimizer.", parameter.spec.name, ".", slot);
        tensor.values = ViewOfTorch(tensors[i]);
        tensor.spec.memory = tensor.values.memory;
      }
    }
  }
  return named;
}

bool Parameters::Clip(double scale, double max_norm) {
  std::vector<at::Tensor> gradients;
  for (const std::vector<Network::Variable>& stage : variables_) {
    for (const auto& [name, tensor] : stage) gradients.push_back(FlatView(tensor.grad()));
  }
  const double norm =
      at::stack(at::_foreach_norm(gradients, 2)).to(at::kDouble).norm().item<double>() / scale;
  if (!std::isfinite(norm)) return false;
  // As torch.nn.utils.clip_grad_norm_ does.
  const double factor = std::min(1.0, max_norm / (norm + 1e-6)) / scale;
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
  if (!learning_rate) return absl::OkStatus();
  // The fused kernels make one pass over memory.
  State& state = StateOf(stage);
  if (training_.optimizer == OptimizerKind::kAdam) {
    // The kernel leaves the counting to its caller.
    for (const at::Tensor& count : state["step"]) count.add_(1);
    at::_fused_adam_(values, gradients, state["exp_avg"], state["exp_avg_sq"],
                     /*max_exp_avg_sqs=*/{}, state["step"], *learning_rate, /*beta1=*/0.9,
                     /*beta2=*/0.999, training_.weight_decay, /*eps=*/1e-8, /*amsgrad=*/false,
                     /*maximize=*/false);
  } else {
    // Without dampening, a first step from zero velocity is no special case.
    at::_fused_sgd_(values, gradients, state["momentum_buffer"], training_.weight_decay,
                    training_.momentum, *learning_rate, /*dampening=*/0, /*nesterov=*/false,
                    /*maximize=*/false, /*is_first_step=*/false);
  }
  return absl::OkStatus();
}

void Parameters::AdoptWeights(int stage) {
  for (const auto& [name, tensor] : variables_[stage]) {
    FlatView(tensor).copy_(FlatView(tensor.grad()));
    tensor.mutable_grad().reset();
  }
}

}  // namespace gradsync
