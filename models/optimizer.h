#ifndef GRADSYNC_MODELS_OPTIMIZER_H_
#define GRADSYNC_MODELS_OPTIMIZER_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace gradsync {

struct OptimizerOptions {
  double momentum = 0;      // SGD's alone.
  double weight_decay = 0;  // L2: added to the gradient.
};

// The update rule and the state of one set of parameters.
class Optimizer {
 public:
  // A part of the state, under PyTorch's name for it.
  struct Slot {
    const char* name;
    std::vector<at::Tensor> tensors;  // One for each parameter: flat like it, or a scalar.
  };

  virtual ~Optimizer() = default;

  // Allocates the state if no step has.
  virtual std::vector<Slot> State(at::TensorList parameters) = 0;

  // Updates `parameters` in one pass over memory. They are flat, and the same in every call. The
  // first call allocates the state.
  virtual void Step(at::TensorList parameters, at::TensorList gradients, double learning_rate) = 0;
};

// "sgd" is torch.optim.SGD; "adam" is torch.optim.Adam with its default betas and epsilon.
absl::StatusOr<std::unique_ptr<Optimizer>> MakeOptimizer(std::string_view name,
                                                         const OptimizerOptions& options);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_OPTIMIZER_H_
