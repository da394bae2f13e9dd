#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/zeros.h>

#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "data/named_tensor.h"
#include "data/workload_data.h"
#include "job/job.h"
#include "models/boundary_channel.h"
#include "models/model_trainer.h"
#include "models/sage.h"
#include "models/torch_support.h"
#include "models/torch_trainer.h"
#include "proto/report.pb.h"

namespace gradsync {
namespace {

// This part's own nodes that have one role: training, validation or test.
struct NodeSet {
  NodeSet(const Graph& graph, Role role, at::Device device) {
    std::vector<int64_t> members;
    std::vector<int64_t> classes;
    for (int64_t node = 0; node < std::ssize(graph.roles); ++node) {
      if ((graph.roles[node] & role) == 0) continue;
      members.push_back(node);
      classes.push_back(graph.labels[node]);
    }
    size = std::ssize(members);
    nodes = TensorOf(std::move(members), {size}).to(device);
    labels = TensorOf(std::move(classes), {size, 1}).to(device);
  }

  int64_t CountCorrect(const at::Tensor& logits) const {
    const at::Tensor guesses = logits.index_select(0, nodes).argmax(1, /*keepdim=*/true);
    return guesses.eq(labels).sum().item<int64_t>();
  }

  int64_t size;
  at::Tensor nodes;
  at::Tensor labels;  // A column.
};

// What lies between two layers: ReLU, the boundary exchange and dropout, in that order. If dropout
// came before the exchange, a stale gradient would get the mask of a later step than its features
// had.
struct LayerGap {
  std::optional<BoundaryChannel> features;  // Both are absent in a job of one.
  std::optional<BoundaryChannel> gradients;

  // Saved by Forward for Backward.
  at::Tensor activated;
  at::Tensor mask;
};

// The evaluation to report, and the graph that it was taken on.
struct Best {
  Evaluation counts;
  int64_t graph = 0;
};

class GraphTrainer final : public TorchTrainer {
 public:
  GraphTrainer(const GraphModel& model, uint64_t seed, int rank, std::shared_ptr<const Gpu> gpu,
               GraphCache::Part part, std::string fingerprint)
      : TorchTrainer(model.training, std::move(gpu)),
        model_(model),
        seed_(seed),
        rank_(rank),
        partition_(std::move(part.partition)),
        fingerprint_(std::move(fingerprint)),
        training_(part.graph, kTraining, device_),
        validation_(part.graph, kValidation, device_),
        test_(part.graph, kTest, device_),
        mean_(std::move(part.graph.neighbours), std::ssize(part.graph.ids), device_),
        dropout_generator_(at::globalContext().defaultGenerator(device_).clone()),
        gaps_(model.layers - 1),
        graph_id_(part.graph_id) {
    AddLayers(part.graph);
    if (partition_.parts_size() > 1) AddChannels(part.graph);
  }

  std::string data_digest() const override { return partition_.digest(); }
  std::string data_fingerprint() const override { return fingerprint_; }

  std::vector<NamedTensor> TrainingState() override {
    std::vector<NamedTensor> state = TorchTrainer::TrainingState();
    Evaluation& best = best_->counts;
    state.insert(state.end(), {ScalarOf("best.step", best.step, best_),
                               ScalarOf("best.validation_correct", best.validation_correct, best_),
                               ScalarOf("best.validation_nodes", best.validation_samples, best_),
                               ScalarOf("best.test_correct", best.correct, best_),
                               ScalarOf("best.test_nodes", best.samples, best_),
                               ScalarOf("best.graph", best_->graph, best_)});
    return state;
  }

  StaleValues stale_values() const override {
    if (!stale_.defined()) return {};
    StaleValues values{.partition = partition_.digest(), .own = ViewOfTorch(stale_)};
    for (const v1::Partition::Part& part : partition_.parts())
      values.elements.push_back(StaleRowsOf(part) * model_.hidden);
    return values;
  }

  void Connect(const BoundaryPeers& peers) override { peers_ = peers; }

  absl::Status Drain() override {
    return CatchErrors("the boundary exchange", [&]() -> absl::Status {
      for (LayerGap& gap : gaps_) {
        if (gap.features) RETURN_IF_ERROR(gap.features->Drain());
        if (gap.gradients) RETURN_IF_ERROR(gap.gradients->Drain());
      }
      return absl::OkStatus();
    });
  }

  absl::Status Resume(int64_t steps) override {
    steps_ = steps;
    graph_changed_ = std::exchange(best_->graph, graph_id_) != graph_id_;
    if (graph_changed_) *best_ = {.graph = graph_id_};
    return absl::OkStatus();
  }

  absl::Status Forward(int stage) override {
    return CatchErrors("the forward pass", [&] {
      if (stage == 0) {
        dropout_generator_.set_current_seed(
            MixSeed(seed_, {1U + rank_, static_cast<uint32_t>(steps_++)}));
      }
      return RunLayer(stage, Phase::kTrain);
    });
  }

  absl::StatusOr<double> Backward(const GradientSink& sink) override {
    return CatchErrors("the backward pass", [&]() -> absl::StatusOr<double> {
      auto [loss, gradient] = LossAndGradient(std::exchange(activation_, {}));
      for (int stage = static_cast<int>(layers_.size()) - 1; stage >= 0; --stage) {
        gradient = layers_[stage].Backward(gradient);
        for (int parameter = 0; const auto& [name, tensor] : layers_[stage].Variables(""))
          sink(stage, parameter++, ViewOfTorch(tensor.grad()));
        if (stage == 0) break;
        ASSIGN_OR_RETURN(gradient, BackwardThrough(gaps_[stage - 1], gradient));
      }
      return loss.item<double>();
    });
  }

  absl::Status ReviewMeans() override {
    return ClipMeans("clipping the gradients", /*loss_scale=*/nullptr);
  }

  absl::StatusOr<Evaluation> Evaluate(const EvaluationProgress& /*progress*/) override {
    return CatchErrors("the evaluation", [&]() -> absl::StatusOr<Evaluation> {
      for (int stage = 0; stage < std::ssize(layers_); ++stage)
        RETURN_IF_ERROR(RunLayer(stage, Phase::kEvaluate));
      const at::Tensor logits = std::exchange(activation_, {});
      return Evaluation{test_.CountCorrect(logits), test_.size, validation_.CountCorrect(logits),
                        validation_.size};
    });
  }

  // Reports the earliest evaluation with the best validation accuracy, or the latest if the graph
  // has no validation nodes.
  Evaluation SelectEvaluation(const Evaluation& latest) override {
    Evaluation& best = best_->counts;
    if (best.validation_samples == 0 || latest.validation_correct > best.validation_correct)
      best = latest;
    return best;
  }

  absl::Status Finish(v1::RankResult& result) override {
    RETURN_IF_ERROR(TorchTrainer::Finish(result));
    if (graph_changed_) {
      v1::Notice& notice = *result.add_notices();
      notice.set_code("graph_changed");
      notice.set_message(
          "the checkpoint was trained on another graph or split, so its best accuracy so far is "
          "discarded");
    }
    if (rank_ == 0) *result.mutable_partition() = partition_;
    return absl::OkStatus();
  }

 private:
  int64_t StaleRowsOf(const v1::Partition::Part& part) const {
    return std::ssize(gaps_) * (part.boundary_nodes() + part.shared_nodes());
  }

  void AddLayers(Graph& graph) {
    at::Generator generator = at::make_generator<at::CPUGeneratorImpl>(MixSeed(seed_, {0}));
    for (int layer = 0; layer < model_.layers; ++layer) {
      layers_.emplace_back(mean_, layer == 0 ? graph.features : model_.hidden,
                           layer + 1 == model_.layers ? graph.classes : model_.hidden, generator,
                           device_);
      const std::string name = absl::StrCat("convs.", layer);
      AddStage(name, layers_.back().Variables(name));
    }
    layers_[0].FixInputs(
        TensorOf(std::move(graph.inputs), {std::ssize(graph.ids), graph.features}).to(device_));
  }

  void AddChannels(Graph& graph) {
    shared_offsets_ = graph.shared.offsets;
    shared_ =
        TensorOf(std::move(graph.shared.columns), {shared_offsets_.back()}).to(device_, at::kLong);
    if (model_.pipeline == Pipeline::kOn) {
      stale_ = at::zeros({StaleRowsOf(partition_.parts(rank_)), model_.hidden}, device_);
    }
    int64_t stale_rows = 0;
    for (int stage = 1; LayerGap& gap : gaps_) {
      const auto open = [&](std::optional<BoundaryChannel>& channel, std::span<const int32_t> out,
                            std::span<const int32_t> in) {
        channel.emplace(BoundaryChannel::Shape{stage, model_.hidden, out, in}, device_, peers_,
                        stale_.defined() ? stale_.narrow(0, stale_rows, in.back()) : at::Tensor(),
                        model_.smoothing.value_or(0));
        stale_rows += in.back();
      };
      open(gap.features, shared_offsets_, graph.boundary_offsets);
      open(gap.gradients, graph.boundary_offsets, shared_offsets_);
      ++stage;
    }
  }

  absl::Status RunLayer(int stage, Phase phase) {
    at::Tensor known;
    if (stage > 0) {
      ASSIGN_OR_RETURN(known,
                       ForwardThrough(gaps_[stage - 1], std::exchange(activation_, {}), phase));
    }
    activation_ = layers_[stage].Forward(known);
    return absl::OkStatus();
  }

  // Turns the own nodes' outputs into the next layer's inputs, which also have a row for each
  // boundary node.
  absl::StatusOr<at::Tensor> ForwardThrough(LayerGap& gap, const at::Tensor& outputs, Phase phase) {
    at::Tensor known = gap.activated = outputs.relu_();
    if (gap.features) {
      const at::Tensor shared = known.index_select(0, shared_);
      ASSIGN_OR_RETURN(const at::Tensor boundary, phase == Phase::kTrain
                                                      ? gap.features->Swap(shared)
                                                      : gap.features->SwapFresh(shared));
      known = at::cat({known, boundary});
    }
    if (phase == Phase::kEvaluate || model_.dropout == 0) return known;
    gap.mask = DropoutMask(known, model_.dropout, dropout_generator_);
    return known.mul(gap.mask);
  }

  absl::StatusOr<at::Tensor> BackwardThrough(LayerGap& gap, const at::Tensor& known) {
    if (gap.mask.defined()) known.mul_(std::exchange(gap.mask, {}));
    at::Tensor own = known.narrow(0, 0, mean_.own_nodes());
    if (gap.gradients) {
      ASSIGN_OR_RETURN(const at::Tensor shared,
                       gap.gradients->Swap(known.slice(0, mean_.own_nodes())));
      // One peer's rows are distinct, so even a GPU adds them in a fixed order.
      for (size_t peer = 0; peer + 1 < shared_offsets_.size(); ++peer) {
        const int64_t first = shared_offsets_[peer];
        const int64_t end = shared_offsets_[peer + 1];
        if (first < end)
          own.index_add_(0, shared_.slice(0, first, end), shared.slice(0, first, end));
      }
    }
    return at::threshold_backward_out(own, own, std::exchange(gap.activated, {}), 0);
  }

  // Cross-entropy, scaled so that the mean over the ranks is that over all training nodes.
  std::pair<at::Tensor, at::Tensor> LossAndGradient(const at::Tensor& logits) const {
    const double scale =
        1.0 * partition_.parts_size() / static_cast<double>(partition_.training_nodes());
    const at::Tensor logs = logits.index_select(0, training_.nodes).log_softmax(1);
    const at::Tensor right = logs.gather(1, training_.labels);
    const at::Tensor gradient =
        logs.exp_().scatter_(1, training_.labels, right.expm1()).mul_(scale);
    return {right.sum(at::kDouble).mul(-scale),
            logits.zero_().index_copy_(0, training_.nodes, gradient)};
  }

  const GraphModel model_;
  const uint64_t seed_;
  const int rank_;
  const v1::Partition partition_;
  const std::string fingerprint_;
  const NodeSet training_;
  const NodeSet validation_;
  const NodeSet test_;
  const NeighbourMean mean_;
  at::Generator dropout_generator_;
  std::deque<SageLayer> layers_;

  BoundaryPeers peers_;
  std::vector<int32_t> shared_offsets_;  // See Graph::shared.
  at::Tensor shared_;
  // If pipelined, for each gap: the boundary's features, then the shared nodes' gradients.
  at::Tensor stale_;
  std::vector<LayerGap> gaps_;

  const int64_t graph_id_;
  const std::shared_ptr<Best> best_ = std::make_shared<Best>(Best{.graph = graph_id_});
  bool graph_changed_ = false;
  at::Tensor activation_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> MakeGraphTrainer(const GraphModel& model, const Job& job,
                                                          int rank,
                                                          const GraphCache::Filler& fill) {
  ASSIGN_OR_RETURN(std::shared_ptr<const Gpu> gpu, OpenGpuOf(job, rank));
  ASSIGN_OR_RETURN(const GraphCache cache,
                   GraphCache::Open(PartitionRequestOf(model, job.seed, job.workers)));
  ASSIGN_OR_RETURN(GraphCache::Part part, cache.Load(rank, fill));
  ASSIGN_OR_RETURN(const v1::Inputs inputs, InputsOfWorkload(job, fill));
  return std::make_unique<GraphTrainer>(model, job.seed, rank, std::move(gpu), std::move(part),
                                        inputs.data());
}

}  // namespace gradsync
