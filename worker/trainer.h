#ifndef GRADSYNC_WORKER_TRAINER_H_
#define GRADSYNC_WORKER_TRAINER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "data/named_tensor.h"
#include "gradsync/tensor.h"
#include "gradsync/ticket.h"
#include "job/job.h"

namespace gradsync {

namespace v1 {
class RankResult;
}  // namespace v1

class BoundaryExchange;
class Gpu;

// The error for a run whose loss or weights are no longer finite. A restart would not help it.
inline absl::Status Diverged(const std::string& what) {
  return absl::OutOfRangeError(what + "; try a lower --lr");
}

// A part of the forward pass, with the parameters that it is the first to use.
struct Stage {
  std::string name;
  std::vector<NamedTensor> parameters;
};

// Counts over the test set, and over the validation set if there is one.
struct Evaluation {
  int64_t correct = 0;
  int64_t samples = 0;
  int64_t validation_correct = 0;
  int64_t validation_samples = 0;
  int64_t step = 0;  // The step after which it was taken. The caller fills it in.
};

// Lets a trainer whose ranks share one graph exchange boundary values with the other ranks.
struct BoundaryPeers {
  BoundaryExchange* exchange = nullptr;  // Null in a job of one.
  // Waits for an exchange within a step, and counts the time as that stage's exposed communication.
  std::function<absl::Status(const Ticket&, int stage)> await;
};

// The boundary values of the previous step, which a pipelined graph model uses in the next one.
struct StaleValues {
  std::string partition;  // The partition's digest. Empty if the trainer has no stale values.
  std::vector<int64_t> elements;  // How many values each rank has.
  TensorView own;                 // This rank's values, in float32.
};

// What the step loop trains: a model, its data and its optimizer, on one rank. It knows nothing
// of how gradients travel. One thread makes all calls, and no call throws.
//
// A step is Forward for each stage in order, then Backward. With accumulation it is several such
// passes. Each stage's Update comes some time before its next Forward, possibly after earlier
// stages have begun the next step.
class Trainer {
 public:
  // Hands over the gradient of stages()[stage].parameters[parameter], laid out like its values.
  // The receiver overwrites it with the mean over all ranks before that stage's Update.
  using GradientSink = std::function<void(int stage, int parameter, TensorView gradient)>;

  // Receives the number of this rank's test batches that are done.
  using EvaluationProgress = std::function<void(int64_t done, int64_t total)>;

  virtual ~Trainer() = default;

  // The library that computes and its version, such as "LibTorch 2.14.1".
  virtual std::string framework() const { return ""; }

  // Null on a CPU. Otherwise the trainer computes on this GPU's default stream, and its calls may
  // return before their work is done.
  virtual std::shared_ptr<const Gpu> gpu() const { return nullptr; }

  virtual const std::vector<Stage>& stages() const = 0;

  // Floating-point state that no gradient changes, such as batch-norm statistics. The loop
  // averages it over the ranks before a checkpoint and before evaluating.
  virtual std::vector<NamedTensor> buffers() const { return {}; }

  // What a checkpoint needs beyond parameters and buffers, such as the optimizer's state and the
  // position in the data. It is the same on every rank while no update is pending.
  virtual std::vector<NamedTensor> TrainingState() { return {}; }

  // Up to date after Drain.
  virtual StaleValues stale_values() const { return {}; }

  // Equal on all ranks unless they hold different data. Empty if the trainer cannot tell.
  virtual std::string data_digest() const { return ""; }

  // Identifies the whole data set by its content, wherever it lies and however the ranks share it.
  // Empty if the trainer has no data.
  virtual std::string data_fingerprint() const { return ""; }

  // Whether its training state holds a position in the data, which is void for other data.
  virtual bool has_data_position() const { return false; }

  // Called once, before the first step.
  virtual void Connect(const BoundaryPeers& /*peers*/) {}

  // Waits for the boundary exchanges that are in flight.
  virtual absl::Status Drain() { return absl::OkStatus(); }

  // Called before the first step of a resumed job. The parameters, buffers and training state now
  // hold what they held after `steps` steps, perhaps with another number of ranks.
  virtual absl::Status Resume(int64_t /*steps*/) { return absl::OkStatus(); }

  // Stage 0 takes the next batch.
  virtual absl::Status Forward(int stage) = 0;

  // Gives every parameter's gradient to `sink` as soon as it is final, and returns the mean loss
  // of this rank's step. For each pass before a step's last, `sink` is null and the loss unknown.
  virtual absl::StatusOr<double> Backward(const GradientSink& sink) = 0;

  // Called when all means of a step have arrived, if the job needs them all before any Update. This
  // is where gradients are clipped and unscaled.
  virtual absl::Status ReviewMeans() { return absl::OkStatus(); }

  // Applies the optimizer to one stage, and releases its gradients.
  virtual absl::Status Update(int stage, double learning_rate) = 0;

  // Replaces Update when the servers run the optimizer. They have overwritten the stage's gradients
  // with its new weights.
  virtual absl::Status AdoptWeights(int /*stage*/) {
    return absl::UnimplementedError("this workload cannot take its weights from the servers");
  }

  // Called after the loop has been blocked, as when it waits for means. A replay restarts its
  // schedule of deadlines from here.
  virtual void OnWaited() {}

  // Evaluates this rank's share of the test set. Counts no samples if the data has no test set.
  virtual absl::StatusOr<Evaluation> Evaluate(const EvaluationProgress&) { return Evaluation{}; }

  // Takes the latest evaluation, summed over all ranks, and returns the one to report.
  virtual Evaluation SelectEvaluation(const Evaluation& latest) { return latest; }

  // Called after the last Update. Finishes any deferred work, and adds to the rank's result.
  virtual absl::Status Finish(v1::RankResult& /*result*/) { return absl::OkStatus(); }
};

inline std::vector<NamedTensor> ParametersIn(const std::vector<Stage>& stages) {
  std::vector<NamedTensor> parameters;
  for (const Stage& stage : stages) {
    parameters.insert(parameters.end(), stage.parameters.begin(), stage.parameters.end());
  }
  return parameters;
}

// Makes the trainer of a resolved job for one of its ranks.
using TrainerFactory =
    std::function<absl::StatusOr<std::unique_ptr<Trainer>>(const Job& job, int rank)>;

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_TRAINER_H_
