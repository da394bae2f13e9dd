#ifndef GRADSYNC_MODELS_TORCH_TRAINER_H_
#define GRADSYNC_MODELS_TORCH_TRAINER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "job/workload.h"
#include "models/network.h"
#include "models/precision.h"
#include "worker/trainer.h"

namespace gradsync {

// What the built-in models' trainers share: a device, parameters by stage, and the job's optimizer.
// That is torch.optim.SGD, or torch.optim.Adam with its default betas and epsilon. Weight decay is
// L2, so it is added to the gradient. Each gradient is taken from its tensor's grad().
class TorchTrainer : public Trainer {
 public:
  std::string framework() const override;
  std::shared_ptr<const Gpu> gpu() const override { return gpu_; }
  const std::vector<Stage>& stages() const override { return stages_; }

  // Returns the optimizer's tensors, under their names in a checkpoint.
  std::vector<NamedTensor> TrainingState() override;

  absl::Status Update(int stage, double learning_rate) override;

  // Adds the precision to the result.
  absl::Status Finish(v1::RankResult& result) override;

 protected:
  // `gpu` is null on a CPU.
  TorchTrainer(Training training, std::shared_ptr<const Gpu> gpu);

  void AddStage(std::string name, std::vector<Network::Variable> variables);

  // Clips the means' L2 norm, after dividing them by `loss_scale` unless that is null. A norm that
  // is not finite is an error, unless the scale can still shrink: then the step's updates are
  // skipped. `action` names this work in LibTorch's errors.
  absl::Status ClipMeans(std::string_view action, LossScale* loss_scale);

  const std::shared_ptr<const Gpu> gpu_;
  const at::Device device_;
  const EffectivePrecision precision_;
  int64_t steps_ = 0;  // The steps begun so far, including those before a resume.

 private:
  // The optimizer's state for one stage. Under each of PyTorch's names, it has a tensor for each
  // parameter, which is flat or a scalar.
  using State = std::map<std::string, std::vector<at::Tensor>>;

  // Allocates the state on first use.
  State& StateOf(int stage);

  // Divides all gradients by `scale`, and then clips them. Returns false, and changes nothing, if
  // their norm is not finite.
  [[nodiscard]] bool Clip(double scale);

  absl::Status ApplyOptimizer(int stage, double learning_rate);

  const Training training_;
  std::vector<Stage> stages_;
  std::vector<std::vector<Network::Variable>> variables_;
  std::vector<State> states_;
  bool skipping_ = false;  // Whether the pending updates only release their gradients.
};

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_TORCH_TRAINER_H_
