#ifndef GRADSYNC_MODELS_PARAMETERS_H_
#define GRADSYNC_MODELS_PARAMETERS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "models/network.h"
#include "models/optimizer.h"
#include "worker/workload.h"

namespace gradsync {

// A model's parameters by stage, with the job's optimizer. It finds each gradient in its tensor's
// grad(). These calls may throw.
class Parameters {
 public:
  absl::Status AddStage(std::string name, std::vector<Network::Variable> variables,
                        const v1::Job& job);

  const std::vector<Stage>& stages() const { return stages_; }

  // As a checkpoint names it.
  std::vector<NamedTensor> OptimizerState();

  // Divides all gradients by `scale`, and then cuts their L2 norm down to `most_norm`. Gives false,
  // and changes nothing, if that norm is not finite.
  [[nodiscard]] bool Clip(double scale, double most_norm);

  // These let go of the stage's gradients. Without a learning rate, Update does nothing else.
  absl::Status Update(int stage, std::optional<double> learning_rate);
  void AdoptWeights(int stage);

 private:
  std::vector<Stage> stages_;
  std::vector<std::vector<Network::Variable>> variables_;
  std::vector<std::unique_ptr<Optimizer>> optimizers_;
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_PARAMETERS_H_
