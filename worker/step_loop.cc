#include "worker/step_loop.h"

#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "core/clock.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

constexpr char kLossKey[] = "(loss)";

}  // namespace

Overlap OverlapNamed(std::string_view name) {
  if (name == "none") return Overlap::kNone;
  return name == "backward" ? Overlap::kBackward : Overlap::kFull;
}

absl::StatusOr<std::unique_ptr<StepLoop>> StepLoop::Create(Workload& workload, KVStore& store,
                                                           Overlap overlap,
                                                           StepObserver* observer) {
  RETURN_IF_ERROR(store.Init({{.name = kLossKey, .shape = {3}, .type = DataType::kFloat64}}));
  // In forward order, which is the order in which the next step needs them.
  std::vector<TensorSpec> specs;
  for (const Stage& stage : workload.stages()) {
    for (const NamedTensor& parameter : stage.parameters) specs.push_back(parameter.spec);
  }
  RETURN_IF_ERROR(store.Init(specs));

  std::vector<Ticket> tickets;
  for (const Stage& stage : workload.stages()) {
    for (const NamedTensor& parameter : stage.parameters) {
      if (parameter.values.elements == 0) continue;
      tickets.push_back(store.Broadcast(parameter.spec.name, parameter.values, /*root=*/0));
    }
  }
  for (const Ticket& ticket : tickets) RETURN_IF_ERROR(ticket.Wait());
  RETURN_IF_ERROR(store.Barrier().Wait());
  return std::unique_ptr<StepLoop>(new StepLoop(workload, store, overlap, observer));
}

StepLoop::StepLoop(Workload& workload, KVStore& store, Overlap overlap, StepObserver* observer)
    : workload_(workload),
      store_(store),
      overlap_(overlap),
      observer_(observer),
      pending_(workload.stages().size()) {}

absl::StatusOr<StepLoop::Timing> StepLoop::Step(double learning_rate) {
  const absl::Time start = Now();
  exposed_seconds_ = 0;
  for (int stage = 0; stage < std::ssize(pending_); ++stage) {
    RETURN_IF_ERROR(UpdateIfPending(stage));
    const absl::Time forward_start = Now();
    RETURN_IF_ERROR(workload_.Forward(stage));
    Note(Activity::kForward, stage, forward_start);
  }
  pending_learning_rate_ = learning_rate;
  ASSIGN_OR_RETURN(const double loss, Backward());
  RETURN_IF_ERROR(CollectLoss());
  const Wishes wishes = own_wishes_();
  *loss_ = {loss, 1.0 * wishes.stop, 1.0 * wishes.checkpoint};
  pending_loss_ = store_.PushPull(kLossKey, ViewOf(*loss_, loss_), Reduce::kMean);
  if (overlap_ != Overlap::kFull) RETURN_IF_ERROR(UpdateAll());
  ++step_;
  return Timing{SecondsSince(start), exposed_seconds_};
}

absl::StatusOr<StepLoop::Timing> StepLoop::Drain() {
  const absl::Time start = Now();
  exposed_seconds_ = 0;
  RETURN_IF_ERROR(UpdateAll());
  RETURN_IF_ERROR(CollectLoss());
  return Timing{SecondsSince(start), exposed_seconds_};
}

absl::StatusOr<double> StepLoop::Backward() {
  const auto send = [&](int stage, int parameter, TensorView gradient) {
    const std::string& key = workload_.stages()[stage].parameters[parameter].spec.name;
    pending_[stage].push_back(store_.PushPull(key, std::move(gradient), Reduce::kMean));
  };
  std::vector<std::tuple<int, int, TensorView>> held;
  std::vector<size_t> delivered(pending_.size());
  absl::Time stage_start = Now();
  const auto take = [&](int stage, int parameter, TensorView gradient) {
    if (++delivered[stage] == workload_.stages()[stage].parameters.size()) {
      Note(Activity::kBackward, stage, stage_start);
      stage_start = Now();
    }
    if (overlap_ != Overlap::kNone) return send(stage, parameter, std::move(gradient));
    held.emplace_back(stage, parameter, std::move(gradient));
  };
  ASSIGN_OR_RETURN(const double loss, workload_.Backward(take));
  for (; !held.empty(); held.pop_back()) std::apply(send, std::move(held.back()));
  return loss;
}

absl::Status StepLoop::UpdateIfPending(int stage) {
  if (pending_[stage].empty()) return absl::OkStatus();
  for (const Ticket& ticket : pending_[stage]) RETURN_IF_ERROR(Await(ticket, stage));
  pending_[stage].clear();
  const absl::Time start = Now();
  RETURN_IF_ERROR(workload_.Update(stage, pending_learning_rate_));
  Note(Activity::kUpdate, stage, start);
  return absl::OkStatus();
}

absl::Status StepLoop::UpdateAll() {
  for (int stage = 0; stage < std::ssize(pending_); ++stage)
    RETURN_IF_ERROR(UpdateIfPending(stage));
  return absl::OkStatus();
}

absl::Status StepLoop::CollectLoss() {
  if (!pending_loss_) return absl::OkStatus();
  RETURN_IF_ERROR(Await(*std::exchange(pending_loss_, std::nullopt), /*stage=*/-1));
  const auto [loss, stop, checkpoint] = *loss_;
  losses_.push_back(loss);
  agreed_.stop |= stop > 0;
  agreed_.checkpoint |= checkpoint > 0;
  return absl::OkStatus();
}

absl::Status StepLoop::Await(const Ticket& ticket, int stage) {
  if (std::optional<absl::Status> ended = ticket.WaitFor(absl::ZeroDuration())) return *ended;
  const absl::Time start = Now();
  absl::Status status = ticket.Wait();
  exposed_seconds_ += SecondsSince(start);
  Note(Activity::kWait, stage, start);
  workload_.OnWaited();
  return status;
}

void StepLoop::Note(Activity activity, int stage, absl::Time start) {
  if (observer_ != nullptr) observer_->OnActivity(activity, stage, step_, start);
}

}  // namespace gradsync
