#ifndef GRADSYNC_MODELS_PARAMETERS_H_
#define GRADSYNC_MODELS_PARAMETERS_H_

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "job/workload.h"
#include "models/network.h"
#include "worker/trainer.h"

namespace gradsync {

// A model's parameters by stage, with the job's optimizer: torch.optim.SGD, or torch.optim.Adam
// with its default betas and epsilon. Weight decay is L2, so it is added to the gradient. Each
// gradient is taken from its tensor's grad(). These calls may throw.
class Parameters {
 public:
  explicit Parameters(Training training) : training_(std::move(training)) {}

  void AddStage(std::string name, std::vector<Network::Variable> variables);

  const std::vector<Stage>& stages() const { return stages_; }

  // The optimizer's tensors, under their names in a checkpoint.
  std::vector<NamedTensor> OptimizerState();

  // Divides all gradients by `scale`, and then clips their L2 norm to `max_norm`. Returns false,
  // and changes nothing, if that norm is not finite.
  [[nodiscard]] bool Clip(double scale, double max_norm);

  // These release the stage's gradients. Without a learning rate, Update does nothing else.
  absl::Status Update(int stage, std::optional<double> learning_rate);
  void AdoptWeights(int stage);

 private:
  // The optimizer's state for one stage. Under each of PyTorch's names, it has a tensor for each
  // parameter, which is flat or a scalar.
  using State = std::map<std::string, std::vector<at::Tensor>>;

  // Allocates the state on first use.
  State& StateOf(int stage);

  const Training training_;
  std::vector<Stage> stages_;
  std::vector<std::vector<Network::Variable>> variables_;
  std::vector<State> states_;
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_PARAMETERS_H_
