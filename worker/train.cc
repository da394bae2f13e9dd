#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/data_type.h"
#include "core/status_macros.h"
#include "worker/lr_schedule.h"
#include "worker/machine_watch.h"
#include "worker/step_loop.h"
#include "worker/tasks.h"
#include "worker/trace_recorder.h"

namespace gradsync {
namespace {

constexpr int kStepsInProgressRate = 10;

absl::Status TakeSteps(const TaskContext& context, StepLoop& loop, MachineWatch& watch,
                       v1::RankResult& result) {
  const v1::Job& job = context.assignment.job();
  const absl::Time start = Now();
  for (int64_t step = 0; step < job.steps(); ++step) {
    ASSIGN_OR_RETURN(const StepLoop::Timing timing, loop.Step(LearningRate(job, step)));
    result.add_step_seconds(timing.seconds);
    result.add_exposed_comm_seconds(timing.exposed_comm_seconds);
    context.pulse.Note([&](v1::RankResult& news) {
      news.add_step_seconds(timing.seconds);
      news.add_exposed_comm_seconds(timing.exposed_comm_seconds);
      news.set_parameters(result.parameters());
      *news.mutable_cpu() = watch.Cpu();
    });

    v1::Progress progress = ProgressOf(v1::Progress::PHASE_TRAINING, step + 1, job.steps(), start);
    const auto end = result.step_seconds().end();
    const int64_t recent = std::min<int64_t>(step + 1, kStepsInProgressRate);
    progress.set_samples_per_second(recent * job.workers() * job.batch_size() /
                                    std::accumulate(end - recent, end, 0.0));
    if (!loop.losses().empty() && job.profile().empty()) progress.set_loss(loop.losses().back());
    context.progress(progress);
  }
  RETURN_IF_ERROR(loop.Drain());
  result.mutable_losses()->Assign(loop.losses().begin(), loop.losses().end());
  return absl::OkStatus();
}

// Combines tensors that are needed once.
absl::Status ReduceOnce(const std::vector<NamedTensor>& tensors, Reduce reduce, KVStore& store) {
  if (tensors.empty()) return absl::OkStatus();
  std::vector<TensorSpec> specs(tensors.size());
  std::ranges::transform(tensors, specs.begin(), &NamedTensor::spec);
  RETURN_IF_ERROR(store.Init(specs));
  std::vector<Ticket> tickets(tensors.size());
  std::ranges::transform(tensors, tickets.begin(), [&](const NamedTensor& tensor) {
    return store.PushPull(tensor.spec.name, tensor.values, reduce);
  });
  for (const Ticket& ticket : tickets) RETURN_IF_ERROR(ticket.Wait());
  return store.Release(specs.front().name);
}

absl::Status Evaluate(Workload& workload, KVStore& store, const ProgressSink& report,
                      v1::RankResult& result) {
  RETURN_IF_ERROR(ReduceOnce(workload.buffers(), Reduce::kMean, store));
  const absl::Time start = Now();
  ASSIGN_OR_RETURN(const Evaluation own, workload.Evaluate([&](int64_t done, int64_t total) {
    report(ProgressOf(v1::Progress::PHASE_EVALUATING, done, total, start));
  }));
  const auto counts =
      std::make_shared<std::array<int64_t, 2>>(std::array{own.correct, own.samples});
  RETURN_IF_ERROR(ReduceOnce({{{"(evaluation)", {2}, DataType::kInt64}, ViewOf(*counts, counts)}},
                             Reduce::kSum, store));
  const auto [correct, samples] = *counts;
  result.set_test_samples(samples);
  if (samples > 0) result.set_test_accuracy(static_cast<double>(correct) / samples);
  return absl::OkStatus();
}

std::string DigestOf(const std::vector<Stage>& stages) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  for (const Stage& stage : stages) {
    for (const auto& [spec, values] : stage.parameters) {
      XXH3_128bits_update(&state, values.data, values.elements * SizeOf(values.type));
    }
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

}  // namespace

absl::StatusOr<v1::RankResult> Train(const TaskContext& context, Workload& workload) {
  const v1::Job& job = context.assignment.job();
  Engine& store = context.store;
  v1::RankResult result;
  result.set_framework(workload.framework());
  std::string any_key;
  for (const Stage& stage : workload.stages()) {
    for (const auto& [spec, values] : stage.parameters) {
      result.set_parameters(result.parameters() + values.elements);
      any_key = spec.name;
    }
  }
  if (any_key.empty()) return absl::InvalidArgumentError("the model has no parameters");

  std::shared_ptr<TraceRecorder> recorder;
  if (!job.trace().empty() || context.assignment.task() == v1::Assignment::TASK_PROFILE) {
    recorder = std::make_shared<TraceRecorder>(workload.stages());
    store.Observe(recorder);
  }
  ASSIGN_OR_RETURN(const auto loop,
                   StepLoop::Create(workload, store, OverlapNamed(job.overlap()), recorder.get()));
  if (recorder) recorder->Begin();
  MachineWatch watch(job, store.rank(), context.machine_cpus);
  const int64_t broadcast_bytes = store.BytesSent(any_key);
  RETURN_IF_ERROR(TakeSteps(context, *loop, watch, result));
  // A colocated shard sends until the last rank has its means.
  RETURN_IF_ERROR(store.Barrier().Wait());
  result.set_wire_bytes_per_step(watch.WireBytes() / job.steps());
  *result.mutable_cpu() = watch.Cpu();
  if (recorder) *result.mutable_trace() = recorder->Take();
  RETURN_IF_ERROR(workload.Finish(result));
  result.set_bytes_sent_per_step((store.BytesSent(any_key) - broadcast_bytes) / job.steps());
  if (context.assignment.task() == v1::Assignment::TASK_TRAIN && job.profile().empty()) {
    RETURN_IF_ERROR(Evaluate(workload, store, context.progress, result));
    result.set_weight_digest(DigestOf(workload.stages()));
  }
  return result;
}

}  // namespace gradsync
