#include "worker/step_loop.h"

#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "proto/job.pb.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

// There is one for each loss that may be pending.
std::string LossKey(int64_t index) {
  return index == 0 ? "(loss)" : absl::StrCat("(loss ", index, ")");
}

}  // namespace

StepOptions StepOptionsOf(const v1::Job& job, int rank) {
  StepOptions options{Overlap::kFull, CompressionOf(job), PassesOf(job), NeedsAllMeans(job)};
  if (job.overlap() == "backward" || options.needs_all_means) options.overlap = Overlap::kBackward;
  if (job.overlap() == "none") options.overlap = Overlap::kNone;
  options.staleness = ServerOptimizerOf(job).value_or(ServerOptimizer{}).staleness;
  const Straggler straggler = ParseStraggler(job.straggler()).value_or(Straggler{});
  options.slowdown = {straggler.rank == rank ? straggler.factor : 1, job.jitter(), job.seed(),
                      rank};
  return options;
}

absl::StatusOr<std::unique_ptr<StepLoop>> StepLoop::Create(Workload& workload, KVStore& store,
                                                           const StepOptions& options,
                                                           StepObserver* observer,
                                                           BoundaryExchange* exchange) {
  for (int i = 0; i <= options.staleness.value_or(-1); ++i) {
    RETURN_IF_ERROR(store.Init({{.name = LossKey(i), .shape = {3}, .type = DataType::kFloat64}}));
  }
  // In forward order, which is the order in which the next step needs them.
  const std::vector<NamedTensor> parameters = ParametersIn(workload.stages());
  std::vector<TensorSpec> specs;
  for (const NamedTensor& parameter : parameters) {
    specs.emplace_back(parameter.spec).compression = options.compression;
  }
  RETURN_IF_ERROR(store.Init(specs));

  std::vector<Ticket> tickets;
  for (const NamedTensor& parameter : parameters) {
    if (parameter.values.elements == 0) continue;
    tickets.push_back(store.Broadcast(parameter.spec.name, parameter.values, /*root=*/0));
  }
  for (const Ticket& ticket : tickets) RETURN_IF_ERROR(ticket.Wait());
  RETURN_IF_ERROR(store.Barrier().Wait());
  std::unique_ptr<StepLoop> loop(new StepLoop(workload, store, options, observer));
  workload.Connect({exchange, std::bind_front(&StepLoop::AwaitNeighbours, loop.get())});
  return loop;
}

StepLoop::StepLoop(Workload& workload, KVStore& store, const StepOptions& options,
                   StepObserver* observer)
    : workload_(workload),
      store_(store),
      options_(options),
      observer_(observer),
      updater_(MakeUpdater(workload, store, /*stale=*/options.staleness != 0)),
      slowdown_(options.slowdown, workload),
      pending_(workload.stages().size()),
      clock_(workload.gpu()) {}

absl::StatusOr<StepLoop::Timing> StepLoop::Step(double learning_rate) {
  clock_.Mark();
  slowdown_.BeginStep();
  for (int pass = 1; pass < options_.passes; ++pass) {
    RETURN_IF_ERROR(Forward());
    slowdown_.Begin();
    RETURN_IF_ERROR(workload_.Backward(nullptr).status());
    RETURN_IF_ERROR(slowdown_.Pause());
  }
  RETURN_IF_ERROR(Forward());
  pending_learning_rate_ = learning_rate;
  ASSIGN_OR_RETURN(const double loss, Backward());
  RETURN_IF_ERROR(ShareLoss(loss));
  if (options_.needs_all_means) {
    for (int stage = 0; stage < std::ssize(pending_); ++stage) {
      for (const Ticket& ticket : pending_[stage]) RETURN_IF_ERROR(Await(ticket, stage));
    }
    RETURN_IF_ERROR(workload_.ReviewMeans());
  }
  if (options_.overlap != Overlap::kFull) RETURN_IF_ERROR(UpdateAll());
  absl::StatusOr<Timing> timing = TakeTiming();
  ++step_;
  return timing;
}

absl::StatusOr<StepLoop::Timing> StepLoop::Drain() {
  clock_.Mark();
  RETURN_IF_ERROR(UpdateAll());
  RETURN_IF_ERROR(CollectLosses(/*left=*/0));
  slowdown_.Begin();
  RETURN_IF_ERROR(workload_.Drain());
  return TakeTiming();
}

absl::Status StepLoop::Forward() {
  for (int stage = 0; stage < std::ssize(pending_); ++stage) {
    RETURN_IF_ERROR(UpdateIfPending(stage));
    RETURN_IF_ERROR(Compute(Activity::kForward, stage, [&] { return workload_.Forward(stage); }));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> StepLoop::Backward() {
  const auto send = [&](int stage, int parameter, TensorView gradient) {
    const std::string& key = workload_.stages()[stage].parameters[parameter].spec.name;
    pending_[stage].push_back(updater_->Send(key, std::move(gradient), pending_learning_rate_));
  };
  std::vector<std::tuple<int, int, TensorView>> held;
  std::vector<size_t> delivered(pending_.size());
  int stage_start = clock_.Mark();
  absl::Status paused;
  slowdown_.Begin();
  const auto take = [&](int stage, int parameter, TensorView gradient) {
    paused.Update(slowdown_.Pause());
    if (observer_ != nullptr && ++delivered[stage] == workload_.stages()[stage].parameters.size()) {
      spans_.push_back({Activity::kBackward, stage, stage_start, clock_.Mark()});
      stage_start = spans_.back().end;
    }
    if (options_.overlap != Overlap::kNone) return send(stage, parameter, std::move(gradient));
    held.emplace_back(stage, parameter, std::move(gradient));
  };
  ASSIGN_OR_RETURN(const double loss, workload_.Backward(take));
  RETURN_IF_ERROR(paused);
  RETURN_IF_ERROR(slowdown_.Pause());
  for (; !held.empty(); held.pop_back()) std::apply(send, std::move(held.back()));
  return loss;
}

absl::Status StepLoop::UpdateIfPending(int stage) {
  if (pending_[stage].empty()) return absl::OkStatus();
  for (const Ticket& ticket : pending_[stage]) RETURN_IF_ERROR(Await(ticket, stage));
  pending_[stage].clear();
  return Compute(Activity::kUpdate, stage,
                 [&] { return updater_->Apply(stage, pending_learning_rate_); });
}

absl::Status StepLoop::UpdateAll() {
  for (int stage = 0; stage < std::ssize(pending_); ++stage)
    RETURN_IF_ERROR(UpdateIfPending(stage));
  return absl::OkStatus();
}

absl::Status StepLoop::ShareLoss(double loss) {
  if (!options_.staleness) {
    losses_.push_back(loss);
    return absl::OkStatus();
  }
  const int lag = *options_.staleness;
  RETURN_IF_ERROR(CollectLosses(lag));
  const Wishes wishes = own_wishes_();
  const auto shared =
      std::make_shared<Loss>(Loss{loss, 1.0 * wishes.stop, 1.0 * wishes.checkpoint});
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
  absl::Status status = Timed(Activity::kWait, stage, [&] { return ticket.Wait(); });
  workload_.OnWaited();
  return status;
}

absl::Status StepLoop::AwaitNeighbours(const Ticket& ticket, int stage) {
  RETURN_IF_ERROR(slowdown_.Pause());
  RETURN_IF_ERROR(Await(ticket, stage));
  slowdown_.Begin();
  return absl::OkStatus();
}

absl::Status StepLoop::Timed(Activity activity, int stage, absl::FunctionRef<absl::Status()> body) {
  if (activity != Activity::kWait && observer_ == nullptr) return body();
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
    // A GPU that still has work while the CPU waits is not held up, and its two marks coincide.
    if (activity == Activity::kWait) {
      timing.exposed_comm_seconds += absl::ToDoubleSeconds(times[end] - times[start]);
    }
    if (observer_ != nullptr)
      observer_->OnActivity(activity, stage, step_, times[start], times[end]);
  }
  return timing;
}

}  // namespace gradsync
