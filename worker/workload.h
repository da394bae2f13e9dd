#ifndef GRADSYNC_WORKER_WORKLOAD_H_
#define GRADSYNC_WORKER_WORKLOAD_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gradsync/tensor.h"
#include "gradsync/ticket.h"

namespace gradsync {

namespace v1 {
class Job;
class RankResult;
}  // namespace v1

class BoundaryExchange;
class Gpu;

// A tensor of a model. `values` stays valid, and in place, for the workload's life. It is empty
// for a parameter that has a gradient but no weights, as in replay.
struct NamedTensor {
  TensorSpec spec;
  TensorView values;
  bool channels_last = false;  // Of four dimensions, the second is the innermost in memory.
};

// The error of a training whose numbers are no longer finite, which no restart would mend.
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
  int64_t step = 0;  // After which it was taken. The loop fills it in.
};

// How a workload whose ranks share one graph reaches the others.
struct Neighbours {
  BoundaryExchange* exchange = nullptr;  // Null in a job of one.
  // Waits within a step, so that the time counts as that stage's exposed communication.
  std::function<absl::Status(const Ticket&, int stage)> await;
};

// What one rank of a pipelined graph model holds of the others' last step.
struct StaleValues {
  std::string partition;          // Its digest. Empty where there are none.
  std::vector<int64_t> elements;  // Of each rank.
  TensorView own;                 // Float32.
};

// What the step loop trains: a model, its data and its optimizer, on one rank. It knows nothing
// of how gradients travel. One thread makes all calls, and no call throws.
//
// A step is Forward for each stage in order, then Backward. With accumulation it is several such
// passes. Each stage's Update comes some time before its next Forward, possibly after earlier
// stages have begun the next step.
class Workload {
 public:
  // Hands over the gradient of stages()[stage].parameters[parameter], laid out like its values.
  // The receiver overwrites it with the mean over all ranks before that stage's Update.
  using GradientSink = std::function<void(int stage, int parameter, TensorView gradient)>;

  // Told how many of this rank's test batches are done.
  using EvaluationProgress = std::function<void(int64_t done, int64_t total)>;

  virtual ~Workload() = default;

  // What computes, with its version, such as "LibTorch 2.14.1".
  virtual std::string framework() const = 0;

  // Null on a CPU. Otherwise it computes on this GPU's default stream, and its calls may return
  // before their work is done.
  virtual std::shared_ptr<const Gpu> gpu() const { return nullptr; }

  virtual const std::vector<Stage>& stages() const = 0;

  // Floating-point state that no gradient changes, such as batch-norm statistics. The loop
  // averages it over the ranks before a checkpoint and before evaluating.
  virtual std::vector<NamedTensor> buffers() const = 0;

  // What a checkpoint needs beyond parameters and buffers, such as the optimizer's state and the
  // position in the data. It is the same on every rank while no update is pending.
  virtual std::vector<NamedTensor> TrainingState() { return {}; }

  // Up to date after Drain.
  virtual StaleValues stale_values() const { return {}; }

  // Equal on all ranks unless they hold different data. Empty if the workload cannot tell.
  virtual std::string data_digest() const { return ""; }

  // Identifies the whole data set by its content, wherever it lies and however the ranks share it.
  // Empty if the workload has no data.
  virtual std::string data_fingerprint() const { return ""; }

  // Called once, before the first step.
  virtual void Connect(const Neighbours& /*neighbours*/) {}

  // Waits for what it has sent and expects from its neighbours.
  virtual absl::Status Drain() { return absl::OkStatus(); }

  // Before the first step: all those tensors have been overwritten with what they held after
  // `steps` steps, perhaps of another number of ranks.
  virtual absl::Status Resume(int64_t /*steps*/) { return absl::OkStatus(); }

  // Stage 0 takes the next batch.
  virtual absl::Status Forward(int stage) = 0;

  // Gives every parameter's gradient to `sink` as soon as it is final, and returns the mean loss
  // of this rank's step. For each pass before a step's last, `sink` is null and the loss unknown.
  virtual absl::StatusOr<double> Backward(const GradientSink& sink) = 0;

  // Where the job needs every mean before any Update: called once it has them all.
  virtual absl::Status ReviewMeans() { return absl::OkStatus(); }

  // Applies the optimizer to one stage, and lets go of its gradients.
  virtual absl::Status Update(int stage, double learning_rate) = 0;

  // In place of Update, where the servers have put the stage's new weights where its gradients
  // were.
  virtual absl::Status AdoptWeights(int /*stage*/) {
    return absl::UnimplementedError("this workload cannot take its weights from the servers");
  }

  // The loop has just been blocked, as when it waits for means. Compute that keeps its own clock
  // resets it.
  virtual void OnWaited() {}

  // Of this rank's share. Counts no samples where the data has no test set.
  virtual absl::StatusOr<Evaluation> Evaluate(const EvaluationProgress& progress) = 0;

  // Given the whole job's latest evaluation, gives the one to report.
  virtual Evaluation Choose(const Evaluation& latest) { return latest; }

  // After the last Update: ends what it has put off, and amends the rank's result.
  virtual absl::Status Finish(v1::RankResult& /*result*/) { return absl::OkStatus(); }
};

inline std::vector<NamedTensor> ParametersIn(const std::vector<Stage>& stages) {
  std::vector<NamedTensor> parameters;
  for (const Stage& stage : stages) {
    parameters.insert(parameters.end(), stage.parameters.begin(), stage.parameters.end());
  }
  return parameters;
}

// Makes the workload of a resolved job for one of its ranks.
using WorkloadFactory =
    std::function<absl::StatusOr<std::unique_ptr<Workload>>(const v1::Job& job, int rank)>;

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_WORKLOAD_H_
