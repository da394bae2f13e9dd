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

absl::StatusOr<std::unique_ptr<StepLoop>> StepLoop::Create(Workload& workload, KVStore& store,
                                                           Overlap overlap) {
  RETURN_IF_ERROR(store.Init({{.name = kLossKey, .type = DataType::kFloat64}}));
  // In forward order, which is the order in which the next step needs them.
  std::vector<TensorSpec> specs;
  for (const Stage& stage : workload.stages()) {
    for (const NamedTensor& parameter : stage.parameters) specs.push_back(parameter.spec);
  }
  RETURN_IF_ERROR(store.Init(specs));

  std::vector<Ticket> tickets;
  for (const Stage& stage : workload.stages()) {
    for (const NamedTensor& parameter : stage.parameters) {
      tickets.push_back(store.Broadcast(parameter.spec.name, parameter.values, /*root=*/0));
    }
  }
  for (const Ticket& ticket : tickets) RETURN_IF_ERROR(ticket.Wait());
  RETURN_IF_ERROR(store.Barrier().Wait());
  return std::unique_ptr<StepLoop>(new StepLoop(workload, store, overlap));
}

StepLoop::StepLoop(Workload& workload, KVStore& store, Overlap overlap)
    : workload_(workload), store_(store), overlap_(overlap), pending_(workload.stages().size()) {}

absl::StatusOr<StepLoop::Timing> StepLoop::Step(double learning_rate) {
  const absl::Time start = Now();
  exposed_seconds_ = 0;
  for (int stage = 0; stage < std::ssize(pending_); ++stage) {
    RETURN_IF_ERROR(UpdateIfPending(stage));
    RETURN_IF_ERROR(workload_.Forward(stage));
  }
  pending_learning_rate_ = learning_rate;
  ASSIGN_OR_RETURN(const double loss, Backward());
  RETURN_IF_ERROR(CollectLoss());
  *loss_ = loss;
  pending_loss_ =
      store_.PushPull(kLossKey, ViewOf(std::span(loss_.get(), 1), loss_), Reduce::kMean);
  if (overlap_ != Overlap::kFull) RETURN_IF_ERROR(UpdateAll());
  return Timing{SecondsSince(start), exposed_seconds_};
}

absl::Status StepLoop::Drain() {
  RETURN_IF_ERROR(UpdateAll());
  return CollectLoss();
}

absl::StatusOr<double> StepLoop::Backward() {
  const auto send = [&](int stage, int parameter, TensorView gradient) {
    const std::string& key = workload_.stages()[stage].parameters[parameter].spec.name;
    pending_[stage].push_back(store_.PushPull(key, std::move(gradient), Reduce::kMean));
  };
  if (overlap_ != Overlap::kNone) return workload_.Backward(send);

  std::vector<std::tuple<int, int, TensorView>> held;
  ASSIGN_OR_RETURN(const double loss,
                   workload_.Backward([&](int stage, int parameter, TensorView gradient) {
                     held.emplace_back(stage, parameter, std::move(gradient));
                   }));
  for (; !held.empty(); held.pop_back()) std::apply(send, std::move(held.back()));
  return loss;
}

absl::Status StepLoop::UpdateIfPending(int stage) {
  if (pending_[stage].empty()) return absl::OkStatus();
  for (const Ticket& ticket : pending_[stage]) RETURN_IF_ERROR(Await(ticket));
  pending_[stage].clear();
  return workload_.Update(stage, pending_learning_rate_);
}

absl::Status StepLoop::UpdateAll() {
  for (int stage = 0; stage < std::ssize(pending_); ++stage)
    RETURN_IF_ERROR(UpdateIfPending(stage));
  return absl::OkStatus();
}

absl::Status StepLoop::CollectLoss() {
  if (!pending_loss_) return absl::OkStatus();
  RETURN_IF_ERROR(Await(*std::exchange(pending_loss_, std::nullopt)));
  losses_.push_back(*loss_);
  return absl::OkStatus();
}

absl::Status StepLoop::Await(const Ticket& ticket) {
  if (std::optional<absl::Status> ended = ticket.WaitFor(absl::ZeroDuration())) return *ended;
  const absl::Time start = Now();
  absl::Status status = ticket.Wait();
  exposed_seconds_ += SecondsSince(start);
  return status;
}

}  // namespace gradsync
