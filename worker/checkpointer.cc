#include "worker/checkpointer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/collectives.h"
#include "worker/host_copy.h"
#include "worker/stale_collector.h"

namespace gradsync {
namespace {

// A gradient that is not finite leaves weights that are not, and may never show in the loss.
absl::Status CheckFinite(const Workload& workload, int64_t steps) {
  for (const Stage& stage : workload.stages()) {
    ASSIGN_OR_RETURN(const auto parameters, OnHost(workload.gpu().get(), stage.parameters));
    for (const NamedTensor& tensor : parameters) {
      if (tensor.values.type != DataType::kFloat32) continue;
      const std::span weights(static_cast<const float*>(tensor.values.data),
                              tensor.values.elements);
      if (std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); }))
        continue;
      return Diverged(
          absl::StrCat("the weights of ", tensor.spec.name, " are not finite after step ", steps));
    }
  }
  return absl::OkStatus();
}

// Only rank 0 of a job with a folder needs them, and a fingerprint may read all the data.
v1::Inputs InputsOfWorkload(const v1::Job& job, const Workload& workload, int rank) {
  v1::Inputs inputs;
  if (rank == 0 && !job.out().empty()) inputs.set_data(workload.data_fingerprint());
  return inputs;
}

}  // namespace

Checkpointer::Checkpointer(const v1::Assignment& assignment, Workload& workload, KVStore& store,
                           v1::RankResult& result, BoundaryExchange* exchange)
    : job_(assignment.job()),
      workload_(workload),
      store_(store),
      exchange_(exchange),
      result_(result),
      folder_(job_, InputsOfWorkload(job_, workload, store.rank())),
      enabled_(assignment.task() == v1::Assignment::TASK_TRAIN && job_.profile().empty() &&
               !job_.out().empty()) {
  if (!enabled_ || absl::SimpleAtoi(job_.checkpoint_every(), &every_steps_)) return;
  every_steps_ = 0;
  if (absl::Duration period; absl::ParseDuration(job_.checkpoint_every(), &period))
    period_ = period;
}

absl::Status Checkpointer::Load() {
  if (!enabled_ || store_.rank() != 0) return absl::OkStatus();
  // This also finds a folder that cannot be written before any step is taken.
  RETURN_IF_ERROR(folder_.Claim());
  const std::vector<int64_t> steps = folder_.Steps();
  if (steps.empty()) return absl::OkStatus();
  // The launcher may not see this host's folder.
  if (!job_.resume()) {
    return absl::InvalidArgumentError(absl::StrCat(
        folder_.PathOf(steps[0]).string(), " is of another run; give --resume, or another --out"));
  }
  for (const int64_t step : steps) {
    absl::Status status = LoadStep(step);
    if (!absl::IsDataLoss(status)) return status;
    Warn("checkpoint_damaged", status.message());
  }
  return folder_.AllDamaged();
}

absl::StatusOr<std::vector<double>> Checkpointer::Share() {
  // First, so that their chunks have the same owners, and sums the same order, after a resume.
  RETURN_IF_ERROR(store_.Init(SpecsOf(workload_.buffers())));
  saved_at_ = Now();
  using Terms = std::array<int64_t, 4>;
  const auto terms = std::make_shared<Terms>(
      Terms{std::ssize(loaded_losses_), every_steps_, enabled_, std::ssize(loaded_stale_)});
  RETURN_IF_ERROR(CombineOnce({{{"(steps)", {4}, DataType::kInt64}, ViewOf(*terms, terms)}},
                              Combine::kFromRank0, store_));
  const auto [steps, every_steps, enabled, stale_tensors] = *terms;
  saved_steps_ = steps;
  every_steps_ = every_steps;
  saves_stale_ = enabled != 0 && !workload_.stale_values().partition.empty();
  if (saved_steps_ == 0) return std::vector<double>();
  loaded_losses_.resize(saved_steps_);
  RETURN_IF_ERROR(CombineAll(workload_.buffers(), Combine::kFromRank0, store_));
  RETURN_IF_ERROR(CombineOnce(TensorsWith(loaded_losses_).training, Combine::kFromRank0, store_));
  if (stale_tensors > 0) {
    RETURN_IF_ERROR(
        ScatterStaleValues(std::exchange(loaded_stale_, {}), workload_, store_.rank(), *exchange_));
  }
  RETURN_IF_ERROR(workload_.Resume(saved_steps_));
  saved_at_ = Now();
  return loaded_losses_;
}

bool Checkpointer::IsDueByTheClock() const {
  return store_.rank() == 0 && Now() - saved_at_ >= period_;
}

absl::Status Checkpointer::Save(const std::vector<double>& losses) {
  if (std::exchange(saved_steps_, std::ssize(losses)) == std::ssize(losses))
    return absl::OkStatus();
  RETURN_IF_ERROR(CombineAll(workload_.buffers(), Combine::kMean, store_));
  std::vector<NamedTensor> stale;
  if (saves_stale_) {
    ASSIGN_OR_RETURN(stale, GatherStaleValues(workload_, store_.rank(), *exchange_));
  }
  if (store_.rank() == 0) {
    RETURN_IF_ERROR(CheckFinite(workload_, saved_steps_));
    if (enabled_) RETURN_IF_ERROR(Write(losses, std::move(stale)));
  }
  saved_at_ = Now();
  // Keeps the writing out of the other ranks' next step.
  return store_.Barrier().Wait();
}

CheckpointTensors Checkpointer::TensorsWith(const std::vector<double>& losses) const {
  CheckpointTensors tensors = {workload_.buffers(), workload_.TrainingState()};
  for (const NamedTensor& tensor : ParametersIn(workload_.stages()))
    tensors.model.push_back(tensor);
  const std::span values(const_cast<double*>(losses.data()), losses.size());
  tensors.training.push_back(
      {{"losses", {std::ssize(losses)}, DataType::kFloat64}, ViewOf(values)});
  return tensors;
}

absl::StatusOr<CheckpointTensors> Checkpointer::OnHost(const CheckpointTensors& tensors) const {
  CheckpointTensors copy;
  ASSIGN_OR_RETURN(copy.model, gradsync::OnHost(workload_.gpu().get(), tensors.model));
  ASSIGN_OR_RETURN(copy.training, gradsync::OnHost(workload_.gpu().get(), tensors.training));
  return copy;
}

absl::Status Checkpointer::LoadStep(int64_t step) {
  ASSIGN_OR_RETURN(const v1::Checkpoint saved, folder_.Describe(step));
  loaded_losses_.resize(step);
  const CheckpointTensors tensors = TensorsWith(loaded_losses_);
  ASSIGN_OR_RETURN(CheckpointTensors loaded, OnHost(tensors));
  const std::string partition = workload_.stale_values().partition;
  if (saved.partition() == partition) loaded.stale = RoomForStaleValues(workload_);
  RETURN_IF_ERROR(folder_.Load(step, loaded));
  loaded_stale_ = loaded.stale;
  if (!partition.empty() && loaded_stale_.empty()) {
    Warn("pipeline_restarted",
         absl::StrFormat("step %d has no stale values for this partition, so they start from zeros",
                         step));
  }
  RETURN_IF_ERROR(CopyBack(workload_.gpu().get(), loaded.model, tensors.model));
  RETURN_IF_ERROR(CopyBack(workload_.gpu().get(), loaded.training, tensors.training));
  std::cerr << absl::StrCat("gradsync: resuming from ", folder_.PathOf(step).string(), "\n");
  if (saved.inputs().data().empty() && saved.job().data() != job_.data() && !IsGraph(job_)) {
    Warn("data_unchecked",
         absl::StrCat("the checkpoint has no fingerprint of its data, ", saved.job().data(),
                      ", so make sure that ", job_.data(), " holds the same"));
  }
  if (GlobalBatchOf(saved.job()) != GlobalBatchOf(job_)) {
    Warn("global_batch_changed",
         absl::StrFormat("a step had %d samples up to step %d, and now has %d, with --lr as given",
                         GlobalBatchOf(saved.job()), step, GlobalBatchOf(job_)));
  }
  return absl::OkStatus();
}

absl::Status Checkpointer::Write(const std::vector<double>& losses,
                                 std::vector<NamedTensor> stale) {
  ASSIGN_OR_RETURN(CheckpointTensors tensors, OnHost(TensorsWith(losses)));
  tensors.stale = std::move(stale);
  tensors.partition = workload_.stale_values().partition;
  return folder_.Save(std::ssize(losses), tensors);
}

void Checkpointer::Warn(std::string_view code, std::string_view message) {
  std::cerr << absl::StrCat("gradsync: warning: ", message, "\n");
  v1::Notice& notice = *result_.add_notices();
  notice.set_code(code);
  notice.set_message(message);
}

}  // namespace gradsync
