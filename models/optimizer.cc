#include "models/optimizer.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace gradsync {
namespace {

std::vector<at::Tensor> ZerosLike(at::TensorList tensors) {
  std::vector<at::Tensor> zeros;
  for (const at::Tensor& tensor : tensors) zeros.push_back(at::zeros_like(tensor));
  return zeros;
}

class Sgd final : public Optimizer {
 public:
  explicit Sgd(const OptimizerOptions& options) : options_(options) {}

  std::vector<Slot> State(at::TensorList parameters) override {
    if (options_.momentum == 0) return {};
    if (velocities_.empty()) velocities_ = ZerosLike(parameters);
    return {{"momentum_buffer", velocities_}};
  }

  void Step(at::TensorList parameters, at::TensorList gradients, double learning_rate) override {
    if (velocities_.empty()) State(parameters);
    // Without dampening, a first step from zero velocity is no special case.
    at::_fused_sgd_(parameters, gradients, velocities_, options_.weight_decay, options_.momentum,
                    learning_rate, /*dampening=*/0, /*nesterov=*/false, /*maximize=*/false,
                    /*is_first_step=*/false);
  }

 private:
  const OptimizerOptions options_;
  std::vector<at::Tensor> velocities_;
};

class Adam final : public Optimizer {
 public:
  explicit Adam(const OptimizerOptions& options) : options_(options) {}

  std::vector<Slot> State(at::TensorList parameters) override {
    if (steps_.empty()) {
      means_ = ZerosLike(parameters);
      mean_squares_ = ZerosLike(parameters);
      for (const at::Tensor& parameter : parameters)
        steps_.push_back(at::zeros({}, parameter.options()));
    }
    return {{"exp_avg", means_}, {"exp_avg_sq", mean_squares_}, {"step", steps_}};
  }

  void Step(at::TensorList parameters, at::TensorList gradients, double learning_rate) override {
    if (steps_.empty()) State(parameters);
    // The kernel leaves the counting to its caller.
    for (const at::Tensor& count : steps_) count.add_(1);
    at::_fused_adam_(parameters, gradients, means_, mean_squares_, /*max_exp_avg_sqs=*/{}, steps_,
                     learning_rate, /*beta1=*/0.9, /*beta2=*/0.999, options_.weight_decay,
                     /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false);
  }

 private:
  const OptimizerOptions options_;
  std::vector<at::Tensor> means_;
  std::vector<at::Tensor> mean_squares_;
  std::vector<at::Tensor> steps_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Optimizer>> MakeOptimizer(std::string_view name,
                                                         const OptimizerOptions& options) {
  if (name == "sgd") return std::make_unique<Sgd>(options);
  if (name == "adam") return std::make_unique<Adam>(options);
  return absl::InvalidArgumentError(absl::StrCat("unknown optimizer '", name, "'"));
}

}  // namespace gradsync
