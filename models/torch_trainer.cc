#include "models/torch_trainer.h"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/version.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/gpu/gpu.h"
#include "models/torch_support.h"
#include "proto/report.pb.h"

namespace gradsync {

TorchTrainer::TorchTrainer(Training training, std::shared_ptr<const Gpu> gpu)
    : gpu_(std::move(gpu)),
      device_(gpu_ ? at::Device(at::kCUDA, static_cast<at::DeviceIndex>(gpu_->index())) : at::kCPU),
      precision_(EffectivePrecisionOf(training.precision.value_or(Precision::kFp32),
                                      DescribeHardware(gpu_ ? gpu_->generation() : 0),
                                      std::getenv("NVIDIA_TF32_OVERRIDE"))),
      training_(std::move(training)) {}

std::string TorchTrainer::framework() const { return "LibTorch " TORCH_VERSION; }

void TorchTrainer::AddStage(std::string name, std::vector<Network::Variable> variables) {
  stages_.push_back({std::move(name), ViewOfTorch(variables)});
  variables_.push_back(std::move(variables));
  states_.emplace_back();
}

TorchTrainer::State& TorchTrainer::StateOf(int stage) {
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

std::vector<NamedTensor> TorchTrainer::TrainingState() {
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

// Every rank has the same means, and so comes to the same decision. An overflow on any rank makes
// the mean infinite or NaN.
absl::Status TorchTrainer::ClipMeans(std::string_view action, LossScale* loss_scale) {
  return CatchErrors(action, [&] {
    skipping_ = !Clip(loss_scale != nullptr ? loss_scale->scale : 1);
    if (loss_scale != nullptr ? loss_scale->Adapt(skipping_) : !skipping_) return absl::OkStatus();
    return Diverged(absl::StrCat("the gradient is not finite at step ", steps_));
  });
}

bool TorchTrainer::Clip(double scale) {
  std::vector<at::Tensor> gradients;
  for (const std::vector<Network::Variable>& stage : variables_) {
    for (const auto& [name, tensor] : stage) gradients.push_back(FlatView(tensor.grad()));
  }
  const double norm =
      at::stack(at::_foreach_norm(gradients, 2)).to(at::kDouble).norm().item<double>() / scale;
  if (!std::isfinite(norm)) return false;
  // As torch.nn.utils.clip_grad_norm_ does.
  const double factor =
      std::min(1.0, training_.clip_norm.value_or(INFINITY) / (norm + 1e-6)) / scale;
  if (factor != 1) at::_foreach_mul_(gradients, factor);
  return true;
}

absl::Status TorchTrainer::Update(int stage, double learning_rate) {
  return CatchErrors("the update", [&] { return ApplyOptimizer(stage, learning_rate); });
}

absl::Status TorchTrainer::ApplyOptimizer(int stage, double learning_rate) {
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
  if (skipping_) return absl::OkStatus();
  // The fused kernels make one pass over memory.
  State& state = StateOf(stage);
  if (training_.optimizer == OptimizerKind::kAdam) {
    // The kernel leaves the counting to its caller.
    for (const at::Tensor& count : state["step"]) count.add_(1);
    at::_fused_adam_(values, gradients, state["exp_avg"], state["exp_avg_sq"],
                     /*max_exp_avg_sqs=*/{}, state["step"], learning_rate, /*beta1=*/0.9,
                     /*beta2=*/0.999, training_.weight_decay, /*eps=*/1e-8, /*amsgrad=*/false,
                     /*maximize=*/false);
  } else {
    // Without dampening, a first step from zero velocity is no special case.
    at::_fused_sgd_(values, gradients, state["momentum_buffer"], training_.weight_decay,
                    training_.momentum, learning_rate, /*dampening=*/0, /*nesterov=*/false,
                    /*maximize=*/false, /*is_first_step=*/false);
  }
  return absl::OkStatus();
}

absl::Status TorchTrainer::Finish(v1::RankResult& result) {
  result.set_precision(NameOf(precision_.value));
  if (precision_.notice.empty()) return absl::OkStatus();
  v1::Notice& notice = *result.add_notices();
  notice.set_code(precision_.emulated ? "precision_emulated" : "precision_changed");
  notice.set_message(precision_.notice);
  return absl::OkStatus();
}

}  // namespace gradsync
