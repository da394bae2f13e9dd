#include "worker/checkpointer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <memory>
#include <span>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "core/boundary_exchange.h"
#include "job/stored_job.h"
#include "worker/collectives.h"
#include "worker/host_copy.h"

namespace gradsync {
namespace {

using Tensors = std::vector<NamedTensor>;

std::span<float> FloatsOf(const NamedTensor& tensor) {
  return {static_cast<float*>(tensor.values.data), static_cast<size_t>(tensor.values.elements)};
}

// Moves the ranks' stale values to rank 0, which alone writes checkpoints, or back. Every rank must
// call it, but only rank 0 has `all`.
absl::Status MoveStaleValues(const Tensors& all, bool to_rank_0, const Trainer& trainer,
                             Engine& store) {
  const TensorView values = trainer.stale_values().own;
  const Tensors in_trainer = {{{.shape = {values.elements}, .memory = values.memory}, values}};
  ASSIGN_OR_RETURN(const Tensors own, InHostMemory(trainer.gpu().get(), in_trainer));
  std::vector<PeerBuffers> buffers;
  const auto add = [&](int peer, const NamedTensor& tensor, bool sends) {
    buffers.push_back(sends ? PeerBuffers{.peer = peer, .out = FloatsOf(tensor)}
                            : PeerBuffers{.peer = peer, .in = FloatsOf(tensor)});
  };
  if (store.rank() == 0) {
    std::ranges::copy(FloatsOf((to_rank_0 ? own : all)[0]),
                      FloatsOf((to_rank_0 ? all : own)[0]).begin());
    for (int peer = 1; peer < std::ssize(all); ++peer) add(peer, all[peer], !to_rank_0);
  } else {
    add(/*peer=*/0, own[0], to_rank_0);
  }
  const auto owner = std::make_shared<std::pair<Tensors, Tensors>>(all, own);
  RETURN_IF_ERROR(store.boundary()->Swap(buffers, owner).Wait());
  return to_rank_0 ? absl::OkStatus() : CopyBack(trainer.gpu().get(), own, in_trainer);
}

// Returns a tensor in host memory for each rank.
Tensors AllocateStaleValues(const Trainer& trainer) {
  Tensors all;
  for (const int64_t elements : trainer.stale_values().elements) {
    const auto values = std::make_shared<std::vector<float>>(elements);
    all.push_back({{absl::StrCat("rank.", all.size()), {elements}}, ViewOf(*values, values)});
  }
  return all;
}

// A gradient that is not finite makes the weights so too, and may never show in the loss.
absl::Status CheckFinite(const Trainer& trainer, int64_t steps) {
  for (const Stage& stage : trainer.stages()) {
    ASSIGN_OR_RETURN(const auto parameters, InHostMemory(trainer.gpu().get(), stage.parameters));
    for (const NamedTensor& tensor : parameters) {
      if (tensor.values.type != DataType::kFloat32) continue;
      if (std::ranges::all_of(FloatsOf(tensor), [](float weight) { return std::isfinite(weight); }))
        continue;
      return Diverged(
          absl::StrCat("the weights of ", tensor.spec.name, " are not finite after step ", steps));
    }
  }
  return absl::OkStatus();
}

// Only rank 0 of a job with an output folder needs the fingerprint, which may read all the data.
v1::Inputs InputsOfTrainer(const Job& job, const Trainer& trainer, int rank) {
  v1::Inputs inputs;
  if (rank == 0 && !job.output.out.empty()) inputs.set_data(trainer.data_fingerprint());
  return inputs;
}

}  // namespace

Checkpointer::Checkpointer(Task task, const Job& job, Trainer& trainer, Engine& store,
                           v1::RankResult& result)
    : job_(job),
      trainer_(trainer),
      store_(store),
      result_(result),
      folder_(job_, InputsOfTrainer(job_, trainer, store.rank())),
      enabled_(task == Task::kTrain && TraitsOf(job.workload).has_weights &&
               !job.output.out.empty()) {
  if (!enabled_ || !job.output.checkpoint_every) return;
  const CheckpointInterval& interval = *job.output.checkpoint_every;
  if (const auto* steps = std::get_if<int64_t>(&interval)) every_steps_ = *steps;
  if (const auto* period = std::get_if<absl::Duration>(&interval)) period_ = *period;
}

absl::Status Checkpointer::Load() {
  if (!writes_here()) return absl::OkStatus();
  // This also finds a folder that cannot be written before any step is taken.
  RETURN_IF_ERROR(folder_.Claim());
  const std::vector<int64_t> steps = folder_.Steps();
  if (steps.empty()) return absl::OkStatus();
  // The launcher checks this too, but it may not see this host's folder.
  if (!job_.output.resume) {
    return InvalidArgument(folder_.PathOf(steps[0]).string(),
                           " is a checkpoint of an earlier run; give --resume, or another --out");
  }
  for (const int64_t step : steps) {
    absl::Status status = LoadStep(step);
    if (!absl::IsDataLoss(status)) return status;
    Warn("checkpoint_damaged", status.message());
  }
  return folder_.AllDamaged();
}

absl::StatusOr<std::vector<double>> Checkpointer::Share() {
  // The buffers get their keys first, so that a resumed job gives their chunks the same owners and
  // sums them in the same order.
  RETURN_IF_ERROR(store_.Init(SpecsOf(trainer_.buffers())));
  saved_at_ = Now();
  using Counts = std::array<int64_t, 4>;
  const auto of_rank_0 = std::make_shared<Counts>(
      Counts{std::ssize(loaded_losses_), every_steps_, enabled_, std::ssize(loaded_stale_)});
  RETURN_IF_ERROR(CombineOnce({{{"(steps)", {4}, DataType::kInt64}, ViewOf(*of_rank_0, of_rank_0)}},
                              Combine::kFromRank0, store_));
  const auto [steps, every_steps, enabled, stale_tensors] = *of_rank_0;
  saved_steps_ = steps;
  every_steps_ = every_steps;
  saves_stale_ = enabled != 0 && !trainer_.stale_values().partition.empty();
  if (saved_steps_ == 0) return std::vector<double>();
  loaded_losses_.resize(saved_steps_);
  RETURN_IF_ERROR(CombineAll(trainer_.buffers(), Combine::kFromRank0, store_));
  RETURN_IF_ERROR(CombineOnce(TensorsWith(loaded_losses_).training, Combine::kFromRank0, store_));
  if (stale_tensors > 0) {
    RETURN_IF_ERROR(
        MoveStaleValues(std::exchange(loaded_stale_, {}), /*to_rank_0=*/false, trainer_, store_));
  }
  RETURN_IF_ERROR(trainer_.Resume(saved_steps_));
  saved_at_ = Now();
  return loaded_losses_;
}

bool Checkpointer::IsDueByTheClock() const {
  return store_.rank() == 0 && Now() - saved_at_ >= period_;
}

absl::Status Checkpointer::Save(const std::vector<double>& losses) {
  if (std::exchange(saved_steps_, std::ssize(losses)) == std::ssize(losses))
    return absl::OkStatus();
  RETURN_IF_ERROR(CombineAll(trainer_.buffers(), Combine::kMean, store_));
  Tensors stale = saves_stale_ && writes_here() ? AllocateStaleValues(trainer_) : Tensors();
  if (saves_stale_) RETURN_IF_ERROR(MoveStaleValues(stale, /*to_rank_0=*/true, trainer_, store_));
  if (store_.rank() == 0) RETURN_IF_ERROR(CheckFinite(trainer_, saved_steps_));
  if (writes_here()) {
    ASSIGN_OR_RETURN(CheckpointTensors tensors, InHostMemory(TensorsWith(losses)));
    tensors.stale = std::move(stale);
    tensors.partition = trainer_.stale_values().partition;
    RETURN_IF_ERROR(folder_.Save(saved_steps_, tensors));
  }
  saved_at_ = Now();
  // The barrier keeps the time of writing out of the other ranks' next step.
  return store_.Barrier().Wait();
}

CheckpointTensors Checkpointer::TensorsWith(const std::vector<double>& losses) const {
  CheckpointTensors tensors = {trainer_.buffers(), trainer_.TrainingState()};
  for (const NamedTensor& tensor : ParametersIn(trainer_.stages())) tensors.model.push_back(tensor);
  const std::span values(const_cast<double*>(losses.data()), losses.size());
  tensors.training.push_back(
      {{"losses", {std::ssize(losses)}, DataType::kFloat64}, ViewOf(values)});
  return tensors;
}

absl::StatusOr<CheckpointTensors> Checkpointer::InHostMemory(
    const CheckpointTensors& tensors) const {
  CheckpointTensors copy;
  ASSIGN_OR_RETURN(copy.model, gradsync::InHostMemory(trainer_.gpu().get(), tensors.model));
  ASSIGN_OR_RETURN(copy.training, gradsync::InHostMemory(trainer_.gpu().get(), tensors.training));
  return copy;
}

absl::Status Checkpointer::LoadStep(int64_t step) {
  ASSIGN_OR_RETURN(const v1::Checkpoint saved, folder_.Describe(step));
  loaded_losses_.resize(step);
  const CheckpointTensors tensors = TensorsWith(loaded_losses_);
  ASSIGN_OR_RETURN(CheckpointTensors loaded, InHostMemory(tensors));
  const std::string partition = trainer_.stale_values().partition;
  if (saved.partition() == partition) loaded.stale = AllocateStaleValues(trainer_);
  RETURN_IF_ERROR(folder_.Load(step, loaded));
  loaded_stale_ = loaded.stale;
  if (!partition.empty() && loaded_stale_.empty()) {
    Warn("pipeline_restarted",
         absl::StrFormat("the checkpoint of step %d has no boundary values for this partition, so "
                         "the pipeline restarts from zeros",
                         step));
  }
  RETURN_IF_ERROR(CopyBack(trainer_.gpu().get(), loaded.model, tensors.model));
  RETURN_IF_ERROR(CopyBack(trainer_.gpu().get(), loaded.training, tensors.training));
  std::cerr << absl::StrCat("gradsync: resuming from ", folder_.PathOf(step).string(), "\n");
  ASSIGN_OR_RETURN(const Job earlier, FromProto(saved.job()));
  // Describe has checked that both jobs train the same model.
  const std::string& earlier_data = TrainingOf(earlier.workload)->data;
  const std::string& data = TrainingOf(job_.workload)->data;
  if (saved.inputs().data().empty() && earlier_data != data && trainer_.has_data_position()) {
    Warn("data_unchecked",
         absl::StrCat("the checkpoint has no fingerprint of its data, ", earlier_data,
                      ", so make sure that ", data, " holds the same data"));
  }
  if (GlobalBatchOf(earlier) != GlobalBatchOf(job_)) {
    Warn("global_batch_changed",
         absl::StrFormat(
             "the global batch was %d up to step %d, and is now %d; gradsync does not rescale --lr",
             GlobalBatchOf(earlier), step, GlobalBatchOf(job_)));
  }
  return absl::OkStatus();
}

void Checkpointer::Warn(std::string_view code, std::string_view message) {
  std::cerr << absl::StrCat("gradsync: warning: ", message, "\n");
  v1::Notice& notice = *result_.add_notices();
  notice.set_code(code);
  notice.set_message(message);
}

}  // namespace gradsync
