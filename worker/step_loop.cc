#include "worker/step_loop.h"

#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "worker/collectives.h"
#include "worker/trace_recorder.h"

namespace gradsync {
namespace {

// Each loss that may be pending has a key of its own.
std::string LossKey(int64_t index) {
  return index == 0 ? "(loss)" : absl::StrCat("(loss ", index, ")");
}

}  // namespace

StepOptions StepOptionsOf(const Job& job, int rank) {
  const bool straggles = job.straggler && job.straggler->rank == rank;
  StepOptions options{
      .overlap = job.communication.overlap.value_or(Overlap::kFull),
      .compression = CompressionOf(job),
      .passes = PassesOf(job.workload),
      .needs_all_means = NeedsAllMeans(job.workload),
      .staleness = ServerOptimizerOf(job).value_or(ServerOptimizer{}).staleness,
      .slowdown = {straggles ? job.straggler->factor : 1, job.jitter.value_or(0), job.seed, rank}};
  if (options.needs_all_means && options.overlap == Overlap::kFull)
    options.overlap = Overlap::kBackward;
  return options;
}

absl::StatusOr<std::unique_ptr<StepLoop>> StepLoop::Create(Trainer& trainer, KVStore& store,
                                                           const StepOptions& options,
                                                           TraceRecorder* recorder,
                                                           BoundaryExchange* exchange) {
  for (int i = 0; i <= options.staleness.value_or(-1); ++i) {
    RETURN_IF_ERROR(store.Init({{.name = LossKey(i), .shape = {3}, .type = DataType::kFloat64}}));
  }
  // In forward order, which is the order in which the next step needs them.
  std::vector<NamedTensor> parameters = ParametersIn(trainer.stages());
  std::vector<TensorSpec> specs = SpecsOf(parameters);
  for (TensorSpec& spec : specs) spec.compression = options.compression;
  RETURN_IF_ERROR(store.Init(specs));
  std::erase_if(parameters, [](const NamedTensor& each) { return each.values.elements == 0; });
  RETURN_IF_ERROR(CombineAll(parameters, Combine::kFromRank0, store));
  RETURN_IF_ERROR(store.Barrier().Wait());
  std::unique_ptr<StepLoop> loop(new StepLoop(trainer, store, options, recorder));
  trainer.Connect({exchange, std::bind_front(&StepLoop::AwaitBoundary, loop.get())});
  return loop;
}

StepLoop::StepLoop(Trainer& trainer, KVStore& store, const StepOptions& options,
                   TraceRecorder* recorder)
    : trainer_(trainer),
      store_(store),
      options_(options),
      schedule_(ScheduleOfStep(std::ssize(trainer.stages()), options.overlap, options.passes,
                               options.needs_all_means)),
      recorder_(recorder),
      updater_(MakeUpdater(trainer, store, /*stale=*/options.staleness != 0)),
      slowdown_(options.slowdown, trainer),
      pending_(trainer.stages().size()),
      clock_(trainer.gpu()) {}

absl::StatusOr<StepLoop::Timing> StepLoop::Step(double learning_rate) {
  clock_.Mark();
  slowdown_.BeginStep();
  for (const StepAction action : schedule_) RETURN_IF_ERROR(Perform(action, learning_rate));
  absl::StatusOr<Timing> timing = TakeTiming();
  ++step_;
  return timing;
}

absl::StatusOr<StepLoop::Timing> StepLoop::Drain() {
  clock_.Mark();
  for (int stage = 0; stage < std::ssize(pending_); ++stage)
    RETURN_IF_ERROR(UpdateIfPending(stage));
  RETURN_IF_ERROR(CollectLosses(/*left=*/0));
  slowdown_.Begin();
  RETURN_IF_ERROR(trainer_.Drain());
  return TakeTiming();
}

absl::Status StepLoop::Perform(StepAction action, double learning_rate) {
  using enum StepAction::Kind;
  switch (action.kind) {
    case kUpdate:
      return UpdateIfPending(action.stage);
    case kForward:
      return Compute(v1::Trace::KIND_FORWARD, action.stage,
                     [&] { return trainer_.Forward(action.stage); });
    case kAccumulate:
      slowdown_.Begin();
      RETURN_IF_ERROR(trainer_.Backward(nullptr).status());
      return slowdown_.Pause();
    case kBackwardAndPush:
    case kBackwardAndHold:
      pending_learning_rate_ = learning_rate;
      return Backward(/*holds_gradients=*/action.kind == kBackwardAndHold);
    case kPushHeld:
      for (; !held_.empty(); held_.pop_back())
        std::apply(std::bind_front(&StepLoop::Push, this), std::move(held_.back()));
      break;
    case kShareLoss:
      return ShareLoss();
    case kReviewMeans:
      for (int stage = 0; stage < std::ssize(pending_); ++stage) RETURN_IF_ERROR(AwaitMeans(stage));
      return trainer_.ReviewMeans();
  }
  return absl::OkStatus();
}

absl::Status StepLoop::Backward(bool holds_gradients) {
  std::vector<size_t> delivered(pending_.size());
  int stage_start = clock_.Mark();
  absl::Status paused;
  slowdown_.Begin();
  const auto take = [&](int stage, int parameter, TensorView gradient) {
    paused.Update(slowdown_.Pause());
    if (recorder_ != nullptr && ++delivered[stage] == trainer_.stages()[stage].parameters.size()) {
      spans_.push_back({v1::Trace::KIND_BACKWARD, stage, stage_start, clock_.Mark()});
      stage_start = spans_.back().end;
    }
    if (!holds_gradients) return Push(stage, parameter, std::move(gradient));
    held_.emplace_back(stage, parameter, std::move(gradient));
  };
  ASSIGN_OR_RETURN(own_loss_, trainer_.Backward(take));
  RETURN_IF_ERROR(paused);
  return slowdown_.Pause();
}

void StepLoop::Push(int stage, int parameter, TensorView gradient) {
  const std::string& key = trainer_.stages()[stage].parameters[parameter].spec.name;
  pending_[stage].push_back(updater_->Send(key, std::move(gradient), pending_learning_rate_));
}

absl::Status StepLoop::AwaitMeans(int stage) {
  for (const Ticket& ticket : pending_[stage]) RETURN_IF_ERROR(Await(ticket, stage));
  return absl::OkStatus();
}

absl::Status StepLoop::UpdateIfPending(int stage) {
  if (pending_[stage].empty()) return absl::OkStatus();
  RETURN_IF_ERROR(AwaitMeans(stage));
  pending_[stage].clear();
  return Compute(v1::Trace::KIND_UPDATE, stage,
                 [&] { return updater_->Apply(stage, pending_learning_rate_); });
}

absl::Status StepLoop::ShareLoss() {
  if (!options_.staleness) {
    losses_.push_back(own_loss_);
    return absl::OkStatus();
  }
  const int lag = *options_.staleness;
  RETURN_IF_ERROR(CollectLosses(lag));
  const ControlRequests requests = own_requests_();
  const auto shared =
      std::make_shared<Loss>(Loss{own_loss_, 1.0 * requests.stop, 1.0 * requests.checkpoint});
  pending_losses_.emplace_back(
      shared, store_.PushPull(LossKey(step_ % (lag + 1)), ViewOf(*shared, shared), Reduce::kMean));
  return absl::OkStatus();
}

absl::Status StepLoop::CollectLosses(size_t left) {
  for (; pending_losses_.size() > left; pending_losses_.pop_front()) {
    const auto& [mean, ticket] = pending_losses_.front();
    RETURN_IF_ERROR(Await(ticket, /*stage=*/-1));
    const auto [loss, stop, checkpoint] = *mean;
    losses_.push_back(loss);
    agreed_.stop |= stop > 0;
    agreed_.checkpoint |= checkpoint > 0;
  }
  return absl::OkStatus();
}

absl::Status StepLoop::Await(const Ticket& ticket, int stage) {
  if (std::optional<absl::Status> ended = ticket.WaitFor(absl::ZeroDuration())) return *ended;
  absl::Status status = Timed(v1::Trace::KIND_WAIT, stage, [&] { return ticket.Wait(); });
  trainer_.OnWaited();
  return status;
}

absl::Status StepLoop::AwaitBoundary(const Ticket& ticket, int stage) {
  RETURN_IF_ERROR(slowdown_.Pause());
  RETURN_IF_ERROR(Await(ticket, stage));
  slowdown_.Begin();
  return absl::OkStatus();
}

absl::Status StepLoop::Timed(Activity activity, int stage, absl::FunctionRef<absl::Status()> body) {
  if (activity != v1::Trace::KIND_WAIT && recorder_ == nullptr) return body();
  const int start = clock_.Mark();
  absl::Status status = body();
  spans_.push_back({activity, stage, start, clock_.Mark()});
  return status;
}

absl::Status StepLoop::Compute(Activity activity, int stage,
                               absl::FunctionRef<absl::Status()> body) {
  return Timed(activity, stage, [&] {
    slowdown_.Begin();
    RETURN_IF_ERROR(body());
    return slowdown_.Pause();
  });
}

absl::StatusOr<StepLoop::Timing> StepLoop::TakeTiming() {
  ASSIGN_OR_RETURN(const std::vector<absl::Time> times, clock_.Take());
  Timing timing{.seconds = absl::ToDoubleSeconds(times.back() - times.front())};
  for (const auto& [activity, stage, start, end] : std::exchange(spans_, {})) {
    // If the GPU still has work while the CPU waits, the two marks coincide and nothing counts.
    if (activity == v1::Trace::KIND_WAIT) {
      timing.exposed_comm_seconds += absl::ToDoubleSeconds(times[end] - times[start]);
    }
    if (recorder_ != nullptr)
      recorder_->OnActivity(activity, stage, step_, times[start], times[end]);
  }
  return timing;
}

}  // namespace gradsync
