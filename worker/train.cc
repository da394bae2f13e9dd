#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "core/data_type.h"
#include "data/checksummed_file.h"
#include "job/job.h"
#include "runtime/machine_watch.h"
#include "runtime/rank_reporter.h"
#include "worker/async_steps.h"
#include "worker/checkpointer.h"
#include "worker/collectives.h"
#include "worker/host_copy.h"
#include "worker/lr_schedule.h"
#include "worker/step_loop.h"
#include "worker/tasks.h"
#include "worker/trace_recorder.h"

namespace gradsync {
namespace {

absl::StatusOr<std::string> DigestOf(const Trainer& trainer) {
  ASSIGN_OR_RETURN(const auto parameters,
                   InHostMemory(trainer.gpu().get(), ParametersIn(trainer.stages())));
  return ChecksumOf([&](ByteSink hash) {
    for (const NamedTensor& parameter : parameters) {
      const TensorView& values = parameter.values;
      hash(std::string_view(static_cast<const char*>(values.data),
                            values.elements * SizeOf(values.type)));
    }
  });
}

// Takes one rank from its first step to its result.
class TrainingRun {
 public:
  TrainingRun(const TaskContext& context, Trainer& trainer)
      : context_(context),
        job_(context.job),
        training_(TrainingOf(job_.workload)),
        steps_(job_.steps.value_or(0)),
        store_(context.store),
        trainer_(trainer),
        checkpointer_(context.task, job_, trainer, store_, result_) {}

  absl::StatusOr<v1::RankResult> Run() {
    RETURN_IF_ERROR(Begin());
    MachineWatch watch = WatchMachine(context_);
    const int64_t broadcast_bytes = store_.BytesSent(any_key_);
    const int64_t boundary_bytes_before = BoundaryBytesSent();
    RETURN_IF_ERROR(TakeSteps(watch));
    // A colocated shard sends until the last rank has its means.
    RETURN_IF_ERROR(store_.Barrier().Wait());
    const int64_t steps = std::max(1, result_.step_seconds_size());
    watch.AddTo(result_, steps);
    result_.set_bytes_sent_per_step((store_.BytesSent(any_key_) - broadcast_bytes) / steps);
    result_.set_boundary_bytes_per_step(boundary_bytes_in_steps_ / steps);
    result_.set_untimed_bytes_per_step(
        (BoundaryBytesSent() - boundary_bytes_before - boundary_bytes_in_steps_) / steps);
    if (recorder_) *result_.mutable_trace() = recorder_->Take();
    result_.mutable_losses()->Assign(losses_.begin(), losses_.end());
    result_.set_stopped(agreed_.stop);
    result_.set_algorithm(store_.AlgorithmOf(any_key_));
    RETURN_IF_ERROR(trainer_.Finish(result_));
    if (context_.task == Task::kTrain && has_weights()) {
      RETURN_IF_ERROR(Save());
      const bool never = training_->eval_every == 0;
      if (!result_.stopped() && !never) RETURN_IF_ERROR(Evaluate());
      ASSIGN_OR_RETURN(*result_.mutable_weight_digest(), DigestOf(trainer_));
    }
    return result_;
  }

 private:
  absl::Status Begin() {
    result_.set_framework(trainer_.framework());
    for (const Stage& stage : trainer_.stages()) {
      for (const NamedTensor& parameter : stage.parameters) {
        result_.set_parameters(result_.parameters() + parameter.values.elements);
        any_key_ = parameter.spec.name;
      }
    }
    if (any_key_.empty()) return InvalidArgument("the model has no parameters");
    if (!job_.output.trace.empty() || context_.task == Task::kProfile) {
      recorder_ = std::make_shared<TraceRecorder>(trainer_.stages());
      store_.Observe(recorder_);
    }
    RETURN_IF_ERROR(AgreeOnData());
    RETURN_IF_ERROR(checkpointer_.Load());
    ASSIGN_OR_RETURN(loop_, StepLoop::Create(trainer_, store_, StepOptionsOf(job_, store_.rank()),
                                             recorder_.get(), store_.boundary()));
    ASSIGN_OR_RETURN(losses_, checkpointer_.Share());
    result_.set_resumed_steps(std::ssize(losses_));
    RETURN_IF_ERROR(loop_->updater().Begin(result_.resumed_steps()));
    loop_->SetRequestSource([this] { return OwnRequests(); });
    // A stop signal kills the process until wants_to_stop is first called, and is a request to stop
    // from then on. So every rank calls it before any takes a step.
    context_.wants_to_stop();
    RETURN_IF_ERROR(store_.Barrier().Wait());
    if (recorder_) recorder_->Begin();
    return absl::OkStatus();
  }

  // Init fails unless all ranks give it the same key, so the digest goes into a key's name.
  absl::Status AgreeOnData() {
    if (trainer_.data_digest().empty()) return absl::OkStatus();
    const std::string key = absl::StrCat("(data ", trainer_.data_digest(), ")");
    const absl::Status agreed = store_.Init({{key}});
    if (!absl::IsInvalidArgument(agreed)) return agreed.ok() ? store_.Release(key) : agreed;
    return InvalidArgument(
        "the ranks' graphs or partitions differ; give all the same --data, "
        "--partition and --seed: ",
        agreed.message());
  }

  int64_t BoundaryBytesSent() const {
    return store_.boundary() != nullptr ? store_.boundary()->traffic().bytes_sent : 0;
  }

  ControlRequests OwnRequests() const {
    return {context_.wants_to_stop(), checkpointer_.IsDueByTheClock()};
  }

  int64_t steps_taken() const { return result_.resumed_steps() + result_.step_seconds_size(); }

  bool has_weights() const { return training_ != nullptr; }

  double LearningRateAt(int64_t step) const {
    return has_weights() ? LearningRate(*training_, step, steps_) : 0;
  }

  // Takes the steps in stretches, which end where a checkpoint or an evaluation is due. Between two
  // stretches no update is pending, and no step is charged for the time.
  absl::Status TakeSteps(MachineWatch& watch) {
    const int64_t eval_every = has_weights() ? training_->eval_every.value_or(0) : 0;
    start_ = Now();
    const bool async = !StepOptionsOf(job_).staleness.has_value();
    const auto is_due = [&](int64_t period) { return period > 0 && steps_taken() % period == 0; };
    while (steps_taken() < steps_ && !agreed_.stop && !result_.reached_target()) {
      int64_t end = steps_;
      for (const int64_t period : {checkpointer_.every_steps(), eval_every}) {
        if (period > 0) end = std::min(end, (steps_taken() / period + 1) * period);
      }
      const int64_t boundary_bytes_before = BoundaryBytesSent();
      ASSIGN_OR_RETURN(const std::vector<double> losses,
                       async ? StepAsynchronously(end, watch) : StepSynchronously(end, watch));
      RETURN_IF_ERROR(AddLosses(losses));
      Report(steps_taken());
      boundary_bytes_in_steps_ += BoundaryBytesSent() - boundary_bytes_before;
      // Evaluate before saving, since a checkpoint may store the best evaluation so far.
      if (is_due(eval_every) || (eval_every > 0 && steps_taken() == steps_))
        RETURN_IF_ERROR(CheckAccuracy());
      if (is_due(checkpointer_.every_steps()) || agreed_.checkpoint) RETURN_IF_ERROR(Save());
    }
    return absl::OkStatus();
  }

  // These two take one stretch, and return the mean losses that they have not added.
  absl::StatusOr<std::vector<double>> StepSynchronously(int64_t end, MachineWatch& watch) {
    loop_->ClearCheckpointRequest();
    while (steps_taken() < end && !loop_->agreed().stop && !loop_->agreed().checkpoint) {
      ASSIGN_OR_RETURN(StepLoop::Timing timing, loop_->Step(LearningRateAt(steps_taken())));
      timing.seconds += drained_.seconds;
      timing.exposed_comm_seconds += std::exchange(drained_, {}).exposed_comm_seconds;
      RETURN_IF_ERROR(AddLosses(loop_->TakeLosses()));
      Record(timing, watch);
    }
    ASSIGN_OR_RETURN(drained_, loop_->Drain());
    agreed_ = loop_->agreed();
    return loop_->TakeLosses();
  }

  absl::StatusOr<std::vector<double>> StepAsynchronously(int64_t end, MachineWatch& watch) {
    const AsyncHooks hooks{[&](int64_t step) { return LearningRateAt(step); },
                           [&] { return OwnRequests(); },
                           [&](const StepLoop::Timing& timing) { Record(timing, watch); }};
    ASSIGN_OR_RETURN(const AsyncResult run,
                     TakeAsyncSteps(steps_taken(), end, hooks, *loop_, trainer_, store_));
    agreed_ = run.agreed;
    return run.losses;
  }

  absl::Status Save() {
    RETURN_IF_ERROR(loop_->updater().Synchronize(steps_taken(), checkpointer_.writes_here()));
    return checkpointer_.Save(losses_);
  }

  absl::Status CheckAccuracy() {
    RETURN_IF_ERROR(loop_->updater().Synchronize(steps_taken(), /*with_state=*/false));
    RETURN_IF_ERROR(CombineAll(trainer_.buffers(), Combine::kMean, store_));
    RETURN_IF_ERROR(Evaluate());
    if (!training_->target_accuracy) return absl::OkStatus();
    if (result_.test_samples() == 0) {
      return InvalidArgument("--target-accuracy needs a test set, and ", training_->data,
                             " has none");
    }
    result_.set_reached_target(result_.test_accuracy() >= *training_->target_accuracy);
    return absl::OkStatus();
  }

  absl::Status AddLosses(const std::vector<double>& losses) {
    for (const double loss : losses) {
      losses_.push_back(loss);
      if (std::isfinite(loss)) continue;
      return Diverged(absl::StrCat("the loss is ", std::isnan(loss) ? "NaN" : "infinite",
                                   " at step ", losses_.size()));
    }
    return absl::OkStatus();
  }

  void Record(const StepLoop::Timing& timing, MachineWatch& watch) {
    result_.add_step_seconds(timing.seconds);
    result_.add_exposed_comm_seconds(timing.exposed_comm_seconds);
    context_.heartbeat.Note([&](v1::RankResult& recent) {
      recent.add_step_seconds(timing.seconds);
      recent.add_exposed_comm_seconds(timing.exposed_comm_seconds);
      recent.set_parameters(result_.parameters());
      *recent.mutable_cpu() = watch.Cpu();
    });
    // A step's mean loss arrives during the next step, so its report waits. A replay has no loss.
    Report(has_weights() ? steps_taken() - 1 : steps_taken());
  }

  // Reports the end of `step`, which is the last that was taken or the one before.
  void Report(int64_t step) {
    if (step <= std::max(reported_step_, result_.resumed_steps())) return;
    reported_step_ = step;
    v1::Progress progress = ProgressOf(v1::Progress::PHASE_TRAINING, step, steps_, start_);
    if (step < steps_taken())
      progress.set_seconds(progress.seconds() - *result_.step_seconds().rbegin());
    progress.set_done_before(result_.resumed_steps());
    progress.set_samples_per_second(RecentSamplesPerSecond(GlobalBatchOf(job_), result_));
    if (!losses_.empty() && has_weights()) {
      progress.set_loss(losses_.back());
      progress.set_loss_age_steps(step - std::ssize(losses_));
    }
    context_.progress(progress);
  }

  absl::Status Evaluate() {
    if (evaluated_at_ == steps_taken()) return absl::OkStatus();
    const TensorSpec spec = {"(evaluation)", {4}, DataType::kInt64};
    if (!std::exchange(evaluated_at_, steps_taken())) RETURN_IF_ERROR(store_.Init({spec}));
    const absl::Time start = Now();
    ASSIGN_OR_RETURN(const Evaluation own, trainer_.Evaluate([&](int64_t done, int64_t total) {
      context_.progress(ProgressOf(v1::Progress::PHASE_EVALUATING, done, total, start));
    }));
    const auto sums = std::make_shared<std::array<int64_t, 4>>(
        std::array{own.correct, own.samples, own.validation_correct, own.validation_samples});
    RETURN_IF_ERROR(CombineAll({{spec, ViewOf(*sums, sums)}}, Combine::kSum, store_));
    const auto& all = *sums;
    const Evaluation chosen =
        trainer_.SelectEvaluation({all[0], all[1], all[2], all[3], steps_taken()});
    result_.set_test_samples(chosen.samples);
    if (chosen.samples > 0)
      result_.set_test_accuracy(static_cast<double>(chosen.correct) / chosen.samples);
    if (chosen.validation_samples > 0) {
      result_.set_validation_accuracy(static_cast<double>(chosen.validation_correct) /
                                      chosen.validation_samples);
      result_.set_best_step(chosen.step);
    }
    return absl::OkStatus();
  }

  const TaskContext& context_;
  const Job& job_;
  const Training* const training_;  // Null in a replay.
  const int64_t steps_;
  Engine& store_;
  Trainer& trainer_;
  v1::RankResult result_;
  Checkpointer checkpointer_;
  std::string any_key_;
  std::shared_ptr<TraceRecorder> recorder_;
  std::unique_ptr<StepLoop> loop_;
  absl::Time start_;
  std::optional<int64_t> evaluated_at_;
  int64_t reported_step_ = 0;
  int64_t boundary_bytes_in_steps_ = 0;
  ControlRequests agreed_;  // In the last stretch.
  // The next step's work that was done early, at the end of that stretch.
  StepLoop::Timing drained_;
  // The mean losses that have arrived, including those of the steps before a resume.
  std::vector<double> losses_;
};

}  // namespace

absl::StatusOr<v1::RankResult> Train(const TaskContext& context, Trainer& trainer) {
  return TrainingRun(context, trainer).Run();
}

}  // namespace gradsync
