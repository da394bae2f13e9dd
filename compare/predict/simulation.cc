#include "compare/predict/simulation.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "allreduce/allreduce_backend.h"
#include "compare/predict/library_model.h"
#include "compare/predict/ps_model.h"
#include "compare/predict/relay_model.h"
#include "compare/predict/worker_model.h"
#include "compare/units.h"
#include "core/status_macros.h"
#include "ps/ps_backend.h"
#include "runtime/job_options.h"
#include "runtime/option_names.h"
#include "worker/profile.h"

namespace gradsync::predict {
namespace {

// Groups of keys are numbered as they come. Between these two is the loss, or a bench's pace.
constexpr int kBarrierGroup = 0;
constexpr int kDataGroup = 2;

constexpr int kFewestSimulatedWorkers = 8;
// Without jitter, rounds are alike from the second on.
constexpr int64_t kFewestRounds = 2;
constexpr int64_t kMostRounds = 16;
// Its plan alone would take gigabytes beyond this.
constexpr int64_t kMostChunks = 1'000'000;
constexpr int64_t kMostMessages = 100'000'000;

// The profile's gradients. A plan needs no names.
std::vector<TensorSpec> SpecsOf(const v1::Job& job, const v1::Profile& profile) {
  std::vector<TensorSpec> specs;
  for (const v1::Profile::Layer& layer : profile.layers()) {
    for (int tensor = 0; tensor < layer.elements_size(); ++tensor) {
      specs.push_back({.shape = {Shrunk(layer.elements(tensor), job)},
                       .type = GradientTypeOf(profile, layer, tensor),
                       .compression = CompressionOf(job)});
    }
  }
  return specs;
}

// What the job's backend would choose.
struct Choices {
  Algorithm algorithm = Algorithm::kAuto;  // Which it stays under ps.
  Pacing pacing;
  ChunkPolicy policy;
};

Choices Choose(const v1::Job& job, const Topology& topology, int64_t group_bytes) {
  const Options options = OptionsOf(job);
  if (options.mode == Mode::kPs) {
    const Pacing pacing = kPsPacing.For(options, ShrinkOf(job));
    return {.pacing = pacing,
            .policy = {pacing.chunk_bytes, options.servers > 0 ? options.servers : job.workers()}};
  }
  Algorithm algorithm = options.algorithm;
  if (algorithm == Algorithm::kAuto) {
    algorithm = job.device() == "cuda" ? Algorithm::kNccl : ChooseAlgorithm(group_bytes, topology);
  }
  const Pacing pacing = PacingOf(algorithm, topology, Transport::kAuto).For(options, ShrinkOf(job));
  const bool nccl = algorithm == Algorithm::kNccl;
  return {algorithm, pacing, {pacing.chunk_bytes, nccl ? 1 : job.workers(), nccl}};
}

// Null for a worker that has nobody to talk to.
std::unique_ptr<Exchange> MakeExchange(const ExchangeContext& context, Algorithm algorithm) {
  if (context.fabric.processes() == 1) return nullptr;
  if (algorithm == Algorithm::kAuto) return MakePsModel(context);
  if (const RouteFunction route = RoutesOf(algorithm)) return MakeRelayModel(context, route);
  return MakeLibraryModel(context, algorithm == Algorithm::kNccl);
}

// For each simulated worker and step, that of the slowest rank that it stands for.
std::vector<std::vector<double>> Paces(const v1::Job& job, int workers, int64_t steps) {
  std::vector paces(workers, std::vector(steps, 1.0));
  if (!job.has_straggler() && job.jitter() == 0) return paces;
  for (int rank = 0; rank < job.workers(); ++rank) {
    Pace pace(StepOptionsOf(job, rank).slowdown);
    for (double& slowest : paces[rank % workers]) slowest = std::max(slowest, pace.Next());
  }
  return paces;
}

// As MeasureSteps: the slowest worker's steps, and the mean wait.
void AddTimings(const WorkerModel& worker, Simulated& found) {
  const std::span timed =
      std::span(worker.steps()).subspan(WarmUpSteps(std::ssize(worker.steps())));
  double seconds = 0;
  for (const StepLoop::Timing& step : timed) {
    seconds += step.seconds / std::ssize(timed);
    found.exposed_comm_seconds +=
        step.exposed_comm_seconds / std::ssize(timed) / found.simulated_workers;
  }
  found.step_seconds = std::max(found.step_seconds, seconds);
}

// `times` says when each simulated worker begins, if it has an entry for each. It is left with when
// each ended.
absl::StatusOr<Simulated> SimulateGroup(int group, const v1::Job& job, const v1::Profile& profile,
                                        const v1::Costs& costs, int64_t message_budget,
                                        std::vector<double>& times) {
  Clock clock;
  Fabric fabric(job, HardwareOf(job, costs));
  const int64_t bytes = GradientBytesOf(profile, CompressionOf(job));
  const Choices choices = Choose(job, fabric.topology(), bytes);
  if (bytes / ShrinkOf(job) / choices.pacing.chunk_bytes > kMostChunks) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s of gradients are too many chunks to simulate",
                        FormatBytes(static_cast<double>(bytes))));
  }
  const ChunkPlan plan =
      MakeChunkPlan(SpecsOf(job, profile), choices.policy, /*first_owner=*/group);
  const Script script(profile, plan, StepOptionsOf(job).overlap);
  int64_t messages_each = 1;
  for (const std::vector<int>& chunks : script.starts) messages_each += 2 * std::ssize(chunks);

  std::deque<WorkerModel> workers;
  const ExchangeContext context = {
      job,
      clock,
      fabric,
      plan,
      choices.pacing,
      static_cast<int>(
          std::max<int64_t>(kFewestSimulatedWorkers,
                            std::min<int64_t>(message_budget / messages_each, job.workers()))),
      [&](int worker, int chunk) { workers[worker].OnResult(chunk); }};
  const std::unique_ptr<Exchange> exchange = MakeExchange(context, choices.algorithm);
  const int count = exchange != nullptr ? exchange->workers() : 1;
  // Under full overlap, nothing waits for the last step's gradients.
  const int idle_steps =
      StepOptionsOf(job).overlap == Overlap::kFull && fabric.hardware().compute_lost == 0;
  const int64_t affordable = std::clamp(kFewestRounds * message_budget / (count * messages_each),
                                        kFewestRounds, kMostRounds);
  const int64_t rounds =
      std::min(job.steps() - idle_steps, job.jitter() > 0 ? job.steps() : affordable);
  const int64_t steps = rounds + idle_steps;
  if (rounds * count * messages_each > kMostMessages) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s on %d of its workers would take many minutes to simulate; lower %s",
        Plural(steps, "step"), count, job.jitter() > 0 ? "--steps" : "--workers-per-host"));
  }
  for (std::vector<double>& paces : Paces(job, count, steps)) {
    workers.emplace_back(context, script, exchange.get(), static_cast<int>(workers.size()),
                         std::move(paces), rounds);
  }
  if (std::ssize(times) != count) times.assign(count, 0);
  for (int i = 0; i < count; ++i) clock.At(times[i], [&worker = workers[i]] { worker.Begin(); });
  clock.Run();
  std::ranges::transform(workers, times.begin(), &WorkerModel::step_start);

  const Fabric& simulated = exchange != nullptr ? exchange->fabric() : fabric;
  Simulated found = {
      .busiest_link_seconds = simulated.BusiestLinkSeconds() / rounds,
      .busiest_cpu_seconds = simulated.BusiestCpuSeconds() / rounds,
      .algorithm = exchange == nullptr  ? "none"
                   : job.mode() == "ps" ? "ps"
                                        : std::string(NameIn(kAlgorithmNames, choices.algorithm)),
      .chunks = static_cast<int>(messages_each / 2),
      .simulated_workers = count,
      .worker_hosts = fabric.topology().hosts(),
      .hosts = fabric.hosts(),
  };
  for (const WorkerModel& worker : workers) {
    if (std::ssize(worker.steps()) < steps) {
      return absl::InternalError(
          absl::StrCat("the simulation stalled in step ", worker.steps().size() + 1));
    }
    AddTimings(worker, found);
    found.bytes_sent = std::max(found.bytes_sent, worker.bytes_sent() / rounds);
  }
  return found;
}

}  // namespace

absl::StatusOr<Simulated> Simulate(const v1::Job& job, const v1::Profile& profile,
                                   const v1::Costs& costs, int64_t message_budget) {
  std::vector<double> times;
  return SimulateGroup(kDataGroup, job, profile, costs, message_budget, times);
}

// A bench's ranks begin as they leave a barrier, which they do up to a chunk's way apart.
absl::StatusOr<Simulated> SimulatePushPull(v1::Job job, int64_t bytes, const v1::Costs& costs) {
  job.set_overlap("none");
  job.set_steps(1);
  v1::Profile profile;
  profile.add_layers()->add_elements(1);
  std::vector<double> times;
  RETURN_IF_ERROR(
      SimulateGroup(kBarrierGroup, job, profile, costs, kMessageBudget, times).status());
  profile.mutable_layers(0)->set_elements(0, bytes / static_cast<int64_t>(sizeof(float)));
  return SimulateGroup(kDataGroup, job, profile, costs, kMessageBudget, times);
}

}  // namespace gradsync::predict
