#include "models/torch_workload.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>
#include <c10/util/Exception.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/version.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "gradsync/tensor.h"
#include "models/architecture.h"
#include "models/network.h"
#include "models/optimizer.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/data/loader.h"
#include "worker/model_catalog.h"
#include "worker/workload.h"

namespace gradsync {
namespace {

// Calls `body`, which returns a Status or a StatusOr, and turns what it throws into an error.
template <typename Body>
auto CatchErrors(std::string_view action, const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const c10::Error& error) {
    return absl::InternalError(absl::StrCat(action, " failed: ", error.what_without_backtrace()));
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat(action, " failed: ", error.what()));
  }
}

TensorView Expose(const at::Tensor& dense) {
  return {.data = dense.data_ptr<float>(),
          .elements = dense.numel(),
          .type = DataType::kFloat32,
          .owner = std::make_shared<at::Tensor>(dense)};
}

std::vector<NamedTensor> Expose(const std::vector<Network::Variable>& variables) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(variables.size());
  for (const auto& [name, tensor] : variables) {
    tensors.push_back({{.name = name, .shape = tensor.sizes().vec()},
                       Expose(tensor),
                       /*channels_last=*/tensor.dim() == 4});
  }
  return tensors;
}

// Makes a tensor that owns `values`, without copying them.
template <typename T>
at::Tensor Adopt(std::vector<T> values, at::IntArrayRef shape) {
  auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return at::from_blob(owner->data(), shape, [owner](void*) {}, at::dtype<T>());
}

struct TensorBatch {
  at::Tensor images;
  at::Tensor labels;
};

TensorBatch ToTensors(Batch batch, const ModelInfo& model) {
  const int64_t samples = std::ssize(batch.labels);
  return {
      .images = Adopt(std::move(batch.pixels), {samples, model.side, model.side, model.channels})
                    .permute({0, 3, 1, 2}),
      .labels = Adopt(std::move(batch.labels), {samples})};
}

// Enough samples to pay for each layer's reading of its weights, in a modest amount of memory.
int EvaluationBatchSize(const ModelInfo& model) {
  constexpr int kBatchPixels = 128 * 32 * 32;
  return std::max(8, kBatchPixels / (model.side * model.side));
}

// How many batches Loader::ForTesting gives to `share`.
int64_t TestBatches(const Dataset& dataset, Share share) {
  const int64_t all = dataset.size(Split::kTest);
  const int64_t own = all * (share.rank + 1) / share.workers - all * share.rank / share.workers;
  return (own + share.batch_size - 1) / share.batch_size;
}

class PostHook final : public torch::autograd::FunctionPostHook {
 public:
  explicit PostHook(std::function<void()> callback) : callback_(std::move(callback)) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& outputs,
                                            const torch::autograd::variable_list&) override {
    callback_();
    return outputs;
  }

 private:
  std::function<void()> callback_;
};

class TorchWorkload final : public Workload {
 public:
  static absl::StatusOr<std::unique_ptr<Workload>> Create(const v1::Job& job,
                                                          const ModelInfo& model, int rank) {
    auto workload = std::make_unique<TorchWorkload>(
        model, Share{.rank = rank, .workers = job.workers(), .batch_size = job.batch_size()},
        job.seed());
    RETURN_IF_ERROR(workload->OpenData(job));
    RETURN_IF_ERROR(workload->BuildModel(job));
    return workload;
  }

  TorchWorkload(const ModelInfo& model, Share share, uint64_t seed)
      : model_(model), share_(share), seed_(seed) {}

  std::string framework() const override { return "LibTorch " TORCH_VERSION; }

  const std::vector<Stage>& stages() const override { return stages_; }

  std::vector<NamedTensor> buffers() const override { return Expose(network_.buffers); }

  std::vector<NamedTensor> TrainingState() override {
    std::vector<NamedTensor> state;
    for (const auto& [name, number] :
         {std::pair("data.epoch", &position_->epoch), {"data.samples", &position_->samples}}) {
      state.push_back({{name, {}, DataType::kInt64}, ViewOf(std::span(number, 1), position_)});
    }
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      std::vector<at::Tensor> values;
      for (const Network::Variable& parameter : network_.stages[stage].parameters)
        values.push_back(FlatView(parameter.tensor));
      for (const Optimizer::Slot& slot : optimizers_[stage]->State(values)) {
        for (size_t i = 0; i < values.size(); ++i) {
          NamedTensor tensor =
              slot.tensors[i].dim() == 0 ? NamedTensor{} : stages_[stage].parameters[i];
          tensor.spec.name =
              absl::StrCat("optimizer.", stages_[stage].parameters[i].spec.name, ".", slot.name);
          tensor.values = Expose(slot.tensors[i]);
          state.push_back(std::move(tensor));
        }
      }
    }
    return state;
  }

  absl::Status Resume(int64_t steps) override {
    steps_ = steps;
    if (position_->samples < 0) return absl::DataLossError("the position in the data is negative");
    return StartLoader();
  }

  absl::Status Forward(int stage) override {
    return CatchErrors("the forward pass", [&]() -> absl::Status {
      if (stage == 0) {
        ASSIGN_OR_RETURN(Batch batch, loader_->Next());
        position_->Advance(int64_t{share_.workers} * share_.batch_size,
                           dataset_->size(Split::kTrain));
        network_.begin_step(steps_++);
        TensorBatch tensors = ToTensors(std::move(batch), model_);
        activation_ = std::move(tensors.images);
        labels_ = std::move(tensors.labels);
      }
      activation_ = network_.stages[stage].forward(activation_, Phase::kTrain);
      return absl::OkStatus();
    });
  }

  absl::StatusOr<double> Backward(const GradientSink& sink) override {
    sink_ = &sink;
    return CatchErrors("the backward pass", [&]() -> absl::StatusOr<double> {
      const at::Tensor loss = at::cross_entropy_loss(std::exchange(activation_, {}), labels_);
      loss.backward();
      return loss.item<double>();
    });
  }

  absl::Status Update(int stage, double learning_rate) override {
    return CatchErrors("the update", [&]() -> absl::Status {
      std::vector<at::Tensor> values;
      std::vector<at::Tensor> gradients;
      for (const auto& [name, tensor] : network_.stages[stage].parameters) {
        if (!tensor.grad().defined()) {
          return absl::FailedPreconditionError(absl::StrCat(name, " has no gradient to apply"));
        }
        values.push_back(FlatView(tensor));
        gradients.push_back(FlatView(tensor.grad()));
        // With no gradient to add to, autograd keeps the next one as its kernel wrote it.
        tensor.mutable_grad().reset();
      }
      optimizers_[stage]->Step(values, gradients, learning_rate);
      return absl::OkStatus();
    });
  }

  absl::StatusOr<Evaluation> Evaluate(const EvaluationProgress& progress) override {
    return CatchErrors("the evaluation", [&]() -> absl::StatusOr<Evaluation> {
      const c10::NoGradGuard no_gradients;
      Share share = share_;
      share.batch_size = EvaluationBatchSize(model_);
      const int64_t batches = TestBatches(*dataset_, share);
      const std::unique_ptr<Loader> loader = Loader::ForTesting(*dataset_, model_, share);

      Evaluation evaluation;
      for (int64_t done = 1;; ++done) {
        ASSIGN_OR_RETURN(Batch batch, loader->Next());
        if (batch.labels.empty()) return evaluation;
        evaluation.samples += std::ssize(batch.labels);
        evaluation.correct += CountCorrect(ToTensors(std::move(batch), model_));
        progress(done, batches);
      }
    });
  }

 private:
  absl::Status OpenData(const v1::Job& job) {
    ASSIGN_OR_RETURN(dataset_, OpenDataset(job.data(), model_, job.seed()));
    return StartLoader();
  }

  absl::Status StartLoader() {
    ASSIGN_OR_RETURN(loader_, Loader::ForTraining(*dataset_, model_, share_, seed_, *position_));
    return absl::OkStatus();
  }

  absl::Status BuildModel(const v1::Job& job) {
    ASSIGN_OR_RETURN(const Architecture architecture,
                     MakeArchitecture(model_.name, dataset_->classes()));
    network_ = BuildNetwork(architecture, job.seed(), share_.rank);
    const OptimizerOptions options{.momentum = job.momentum(), .weight_decay = job.weight_decay()};
    for (int stage = 0; stage < std::ssize(network_.stages); ++stage) {
      const Network::Stage& built = network_.stages[stage];
      stages_.push_back({.name = built.name, .parameters = Expose(built.parameters)});
      ASSIGN_OR_RETURN(optimizers_.emplace_back(), MakeOptimizer(job.optimizer(), options));
      for (int parameter = 0; parameter < std::ssize(built.parameters); ++parameter) {
        WatchGradient(stage, parameter);
      }
    }
    return absl::OkStatus();
  }

  // The accumulator is the node that stores a parameter's gradient. It gives the gradient the
  // parameter's strides, and autograd runs it ahead of any other node that is ready.
  void WatchGradient(int stage, int parameter) {
    const at::Tensor& tensor = network_.stages[stage].parameters[parameter].tensor;
    auto accumulator = torch::autograd::impl::grad_accumulator(tensor);
    accumulator->add_post_hook(std::make_unique<PostHook>(
        [this, stage, parameter, &tensor] { (*sink_)(stage, parameter, Expose(tensor.grad())); }));
    accumulators_.push_back(std::move(accumulator));
  }

  int64_t CountCorrect(const TensorBatch& batch) const {
    at::Tensor activation = batch.images;
    for (const Network::Stage& stage : network_.stages) {
      activation = stage.forward(activation, Phase::kEvaluate);
    }
    return activation.argmax(/*dim=*/1).eq(batch.labels).sum().item<int64_t>();
  }

  const ModelInfo& model_;
  const Share share_;
  const uint64_t seed_;
  int64_t steps_ = 0;
  // The loader's own is some batches ahead.
  const std::shared_ptr<DataPosition> position_ = std::make_shared<DataPosition>();
  std::unique_ptr<Dataset> dataset_;
  std::unique_ptr<Loader> loader_;

  Network network_;
  std::vector<Stage> stages_;
  std::vector<std::unique_ptr<Optimizer>> optimizers_;  // One for each stage.
  // A parameter holds its accumulator only weakly. The pointer's type differs between versions.
  std::vector<decltype(torch::autograd::impl::grad_accumulator(at::Tensor()))> accumulators_;

  // The step in progress.
  at::Tensor activation_;
  at::Tensor labels_;
  const GradientSink* sink_ = nullptr;  // Valid during Backward.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Workload>> MakeTorchWorkload(const v1::Job& job, int rank) {
  const ModelInfo* model = FindModel(job.model());
  if (model == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat("unknown model '", job.model(), "'"));
  }
  return CatchErrors("building the model", [&] {
    at::set_num_threads(job.threads());
    return TorchWorkload::Create(job, *model, rank);
  });
}

}  // namespace gradsync
