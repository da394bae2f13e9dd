#include "compare/plan.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cluster/rate.h"
#include "compare/axes.h"
#include "compare/units.h"
#include "core/data_type.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/graph/synthetic_graph.h"
#include "worker/model_catalog.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

// Beyond this, workers that share one machine measure its memory bus.
constexpr int kMostDefaultLocalWorkers = 16;
// Replay needs no core for each worker.
constexpr int kDefaultReplayWorkers = 8;

constexpr int64_t kLooksAtAccuracy = 50;
constexpr int64_t kMostStepsForSpeed = 20;

// The traffic that one core carries in the lab with time to spare, sender and receiver together.
constexpr double kLabBytesPerCoreSecond = 160e6;
// Beyond this, chunks are so small that headers count.
constexpr int kMostAutomaticShrink = 128;

// Empty if the servers can update this job's weights, or need not.
std::string_view WhyServersCannotUpdate(const v1::Job& job) {
  if (!ServerOptimizerOf(job)) return "";
  if (CompressionOf(job) != Compression::kNone)
    return "--staleness sends weights back, which --compression would round";
  if (NeedsAllMeans(job))
    return "--clip-norm and --precision fp16 need a step's whole gradient, which under --staleness "
           "no server has";
  if (job.deterministic() && IsStale(job))
    return "stale updates come in any order, so cannot be --deterministic";
  return "";
}

absl::Status LeaveOutWhatCannotRun(const v1::Job& job, Plan& plan) {
  std::string_view reason;
  for (v1::Job& each : std::exchange(plan.jobs, {})) {
    if (const std::string_view why = WhyServersCannotUpdate(each); !why.empty()) {
      plan.left_out.push_back(absl::StrCat(RunId(each), ": ", reason = why));
    } else {
      plan.jobs.push_back(std::move(each));
    }
  }
  if (plan.jobs.empty()) return absl::InvalidArgumentError(reason);
  if (AsksForStaleness(job) && std::ranges::count(plan.jobs, "allreduce", &v1::Job::mode) > 0) {
    plan.left_out.push_back(absl::StrCat("stale runs of allreduce: ", kWhyAllreduceIsNeverStale));
  }
  return absl::OkStatus();
}

// A generous guess: the process, then weights and activations, which grow with the input's area.
int64_t WorkerMemoryBytes(const v1::Job& job) {
  constexpr int64_t kProcessBytes = int64_t{768} << 20;
  if (!job.sizes().empty()) return kProcessBytes + std::ranges::max(job.sizes());
  if (IsGraph(job)) return kProcessBytes + job.nodes() * (1024 + 8 * job.layers() * job.hidden());
  if (RunsProgram(job)) return 4 * kProcessBytes;
  const int64_t side = FindModel(job.model())->side;
  return kProcessBytes + side * side * (40 + 2 * int64_t{job.batch_size()}) * 1024;
}

// Of a job whose device has been chosen.
bool MayComputeOnGpus(const v1::Job& job) {
  return job.device() == "cuda" || (RunsProgram(job) && job.device() == "auto");
}

// The two ends of the scaling curve. A launch of the default model takes about 7 s, so a third
// count would take the default comparison past 3 minutes.
std::vector<int> DefaultWorkerCounts(const v1::Job& job, const Resources& resources) {
  if (resources.profile.has_value()) return {kDefaultReplayWorkers};
  int64_t most = resources.capacity;
  if (MayComputeOnGpus(job)) {
    most = *resources.gpu_capacity;
  } else if (resources.memory_bytes.has_value()) {
    most = std::min<int64_t>(
        {most, kMostDefaultLocalWorkers, *resources.memory_bytes / WorkerMemoryBytes(job)});
  }
  if (most <= 2) return {2};
  return {2, static_cast<int>(most)};
}

// One for each precision, since that changes how long compute takes.
std::vector<v1::Job> Baselines(const std::vector<v1::Job>& jobs) {
  std::vector<v1::Job> baselines;
  for (const v1::Job& job : jobs) {
    if (std::ranges::count(baselines, job.precision(), &v1::Job::precision) > 0) continue;
    v1::Job& baseline = baselines.emplace_back(job);
    baseline.set_mode("allreduce");
    baseline.set_algorithm("auto");
    baseline.clear_servers();
    baseline.set_workers(1);
    baseline.clear_staleness();
    baseline.clear_straggler();
    baseline.clear_jitter();
    baseline.clear_smoothing();
    if (job.has_pipeline()) baseline.set_pipeline("off");
    if (!job.compression().empty()) baseline.set_compression("none");
  }
  return baselines;
}

// Allreduce may take RDMA or NVLink, which the parameter server cannot. So that the modes also meet
// on one wire, each of `jobs` is followed by the same job over TCP.
std::vector<v1::Job> WithTcpRepeats(const std::vector<v1::Job>& jobs) {
  const auto has_mode = [&](std::string_view mode) {
    return std::ranges::count(jobs, mode, &v1::Job::mode) > 0;
  };
  if (!has_mode("ps") || !has_mode("allreduce")) return jobs;
  std::vector<v1::Job> all;
  for (const v1::Job& job : jobs) {
    all.push_back(job);
    if (job.transport() == "auto" && job.workers() > 1) all.emplace_back(job).set_transport("tcp");
  }
  return all;
}

void RepeatWithFullOverlap(const std::vector<v1::Job>& jobs, Plan& plan) {
  plan.with_full_overlap = static_cast<int>(jobs.size());
  for (const v1::Job& job : jobs) plan.jobs.emplace_back(job).set_overlap("full");
}

bool AsksForNccl(const v1::Job& job) {
  return job.algorithm() == "nccl" || std::ranges::count(job.sweep().algorithm(), "nccl") > 0;
}

// One device for the whole sweep, or its runs could not be compared.
absl::StatusOr<std::string> ChooseDevice(v1::Assignment::Task task, const v1::Job& job,
                                         const Resources& resources) {
  if (resources.imagined) return job.device();
  const bool may_use_gpu = job.device() != "cpu" && !resources.profile.has_value();
  if (AsksForNccl(job) && !may_use_gpu) {
    return absl::InvalidArgumentError("--algorithm nccl needs --device cuda, and no --profile");
  }
  if (!may_use_gpu) return "cpu";
  if (job.device() == "cuda" || AsksForNccl(job)) {
    if (resources.gpu_capacity.ok()) return "cuda";
    return absl::InvalidArgumentError(
        absl::StrCat(job.device() == "cuda" ? "--device cuda: " : "--algorithm nccl: ",
                     resources.gpu_capacity.status().message()));
  }
  // A program chooses for itself, however few the GPUs are.
  if (RunsProgram(job) && resources.gpu_capacity.ok()) return "auto";
  int workers = job.workers();
  for (const int count : job.sweep().workers()) workers = std::max(workers, count);
  if (workers == 0) workers = task == v1::Assignment::TASK_TRAIN ? 1 : 2;
  return resources.gpu_capacity.value_or(0) >= workers ? "cuda" : "cpu";
}

// Of all workers, each of which has two buffers for every gradient.
double ReplayBytes(const v1::Job& job, int shrink, const v1::Profile& profile) {
  // A replay holds float32 stand-ins, which have the recorded gradients' size on the wire.
  const Compression compression = CompressionOf(job);
  const int64_t elements =
      GradientBytesOf(profile, compression) / SizeOf(WireTypeOf(DataType::kFloat32, compression));
  return 2.0 * job.workers() * sizeof(float) * elements / shrink;
}

// The least power of two at which this machine carries the replay's traffic and holds its tensors.
int AutomaticShrink(const v1::Job& job, const Resources& resources) {
  if (job.link().empty() || !resources.profile.has_value()) return 1;
  int shrink = 1;
  while (shrink < kMostAutomaticShrink && (!LabCarries(job, shrink, resources.cores) ||
                                           ReplayBytes(job, shrink, *resources.profile) >
                                               resources.memory_bytes.value_or(0) / 2.0)) {
    shrink *= 2;
  }
  return shrink;
}

absl::Status CheckReplayFits(const v1::Job& job, const Resources& resources) {
  const double bytes = ReplayBytes(job, job.shrink(), *resources.profile);
  if (!resources.memory_bytes.has_value() || bytes <= *resources.memory_bytes)
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "replaying on %d workers takes %s, but this machine has %s free; use %s", job.workers(),
      FormatBytes(bytes), FormatBytes(*resources.memory_bytes),
      job.link().empty() ? "--link, which shrinks the tensors" : "a larger --shrink"));
}

absl::Status ShareOutBatch(v1::Job& job) {
  if (!job.has_global_batch_size()) return absl::OkStatus();
  const int global = job.global_batch_size();
  const int64_t shares = int64_t{job.workers()} * PassesOf(job);
  if (global % shares != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--global-batch-size %d cannot be shared equally by %d workers%s; try %d", global,
        job.workers(), PassesOf(job) > 1 ? absl::StrCat(" of ", PassesOf(job), " passes") : "",
        (global / shares + 1) * shares));
  }
  job.set_batch_size(static_cast<int>(global / shares));
  return absl::OkStatus();
}

absl::Status FitToData(int64_t training_samples, v1::Job& job) {
  if (IsGraph(job) && job.workers() > job.nodes()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d workers cannot share a graph of %d nodes; use fewer", job.workers(), job.nodes()));
  }
  const int64_t global_batch = GlobalBatchOf(job);
  if (global_batch > training_samples) {
    const int64_t fitting = training_samples / job.workers() / PassesOf(job);
    return absl::InvalidArgumentError(absl::StrFormat(
        "a step of --workers %d with --batch-size %d takes %d samples, but %s has %d to train on; "
        "use %s",
        job.workers(), job.batch_size(), global_batch, job.data(), training_samples,
        fitting > 0 ? absl::StrCat("--batch-size ", fitting, " or less") : "fewer workers"));
  }
  if (job.epochs() == 0) return absl::OkStatus();
  const int64_t steps = job.epochs() * (training_samples / global_batch);
  // A recorded configuration has both, in agreement.
  if (job.steps() != 0 && job.steps() != steps) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "epochs %d makes %d steps here, but steps is %d; give either --steps or --epochs",
        job.epochs(), steps, job.steps()));
  }
  job.set_steps(steps);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> MakePlan(v1::Assignment::Task task, const v1::Job& job,
                              const Resources& resources) {
  const bool comparing = task == v1::Assignment::TASK_MEASURE;
  v1::Job filled = job;
  filled.set_repeats(std::max(job.repeats(), 1));
  filled.set_weight_decay(job.weight_decay());  // Every run's config has it.
  ASSIGN_OR_RETURN(*filled.mutable_device(), ChooseDevice(task, job, resources));
  const bool on_gpus = MayComputeOnGpus(filled);
  if (job.transport().empty()) {
    const bool has_gpu_links = on_gpus && (resources.imagined || *resources.gpu_capacity > 1);
    filled.set_transport(comparing && job.hostfile().empty() && !has_gpu_links ? "tcp" : "auto");
  }
  // The lab's hosts have nothing else between them.
  if (!job.link().empty() || !job.sweep().link().empty()) filled.set_transport("tcp");
  const bool as_recorded =
      resources.profile.has_value() && job.overlap().empty() && job.sweep().overlap().empty();
  if (resources.profile.has_value()) {
    filled.clear_batch_size();
    if (resources.profile->has_batch_size()) filled.set_batch_size(resources.profile->batch_size());
    if (as_recorded) {
      filled.set_overlap(resources.profile->has_overlap() ? resources.profile->overlap() : "full");
    }
    // A configuration file may have these, which the profile has settled.
    filled.clear_precision();
    filled.mutable_sweep()->clear_precision();
    filled.clear_clip_norm();
    filled.clear_accumulate();
  }
  if (IsGraph(job)) {
    filled.set_nodes(resources.training_samples);
    if (job.data() == "synthetic" && !job.has_edges())
      filled.set_edges(UsualSyntheticEdges(job.nodes()));
  }
  if (job.workers() == 0 && job.sweep().workers().empty()) {
    if (task == v1::Assignment::TASK_TRAIN) {
      const int capacity = on_gpus ? *resources.gpu_capacity : resources.capacity;
      filled.set_workers(resources.profile ? kDefaultReplayWorkers : capacity);
    } else {
      for (int count : DefaultWorkerCounts(filled, resources)) {
        filled.mutable_sweep()->add_workers(count);
      }
    }
  }

  RETURN_IF_ERROR(CheckSweepSize(filled.sweep()));
  Plan plan = {task, ExpandSweep(filled), /*baselines=*/0, filled.repeats(), resources.profile};
  RETURN_IF_ERROR(LeaveOutWhatCannotRun(filled, plan));
  if (comparing) {
    const std::vector<v1::Job> swept = plan.jobs;
    const std::vector<v1::Job> baselines = Baselines(swept);
    plan.baselines = static_cast<int>(baselines.size());
    if (job.transport().empty()) plan.jobs = WithTcpRepeats(swept);
    if (as_recorded && filled.overlap() != "full") RepeatWithFullOverlap(swept, plan);
    plan.jobs.insert(plan.jobs.begin(), baselines.begin(), baselines.end());
  }
  // The most workers first, so that an error's advice holds for the whole sweep.
  for (auto each = plan.jobs.rbegin(); each != plan.jobs.rend(); ++each) {
    // A hostfile's slots or a launcher may have set the count.
    if (each->workers() > kMostWorkers) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%d workers are over the limit of %d; give --workers", each->workers(), kMostWorkers));
    }
    if (ParseStraggler(each->straggler()).value_or(Straggler{}).rank >= each->workers()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--straggler %s names no rank of a job of %d; they count from 0",
                          each->straggler(), each->workers()));
    }
    if (resources.imagined) continue;
    if (!each->has_shrink()) each->set_shrink(AutomaticShrink(*each, resources));
    if (resources.profile.has_value()) RETURN_IF_ERROR(CheckReplayFits(*each, resources));
    if (task == v1::Assignment::TASK_BENCH || resources.profile.has_value() || RunsProgram(job))
      continue;
    RETURN_IF_ERROR(ShareOutBatch(*each));
    RETURN_IF_ERROR(FitToData(resources.training_samples, *each));
    if (each->has_target_accuracy() && !each->has_eval_every()) {
      each->set_eval_every(std::max<int64_t>(1, each->steps() / kLooksAtAccuracy));
    }
  }
  for (v1::Job& baseline : std::span(plan.jobs).first(plan.baselines)) {
    // It sends nothing, so its tensors are only a burden; but it keeps a link that suits them.
    const v1::Job& lightest = *std::ranges::max_element(plan.jobs, {}, &v1::Job::shrink);
    if (lightest.has_shrink()) baseline.set_shrink(lightest.shrink());
    baseline.set_link(std::string(lightest.link()));
    if (!baseline.has_target_accuracy()) continue;
    baseline.clear_target_accuracy();
    baseline.clear_eval_every();
    baseline.clear_epochs();
    baseline.set_steps(std::min(baseline.steps(), kMostStepsForSpeed));
  }
  return plan;
}

bool LabCarries(const v1::Job& job, int shrink, int cores) {
  // However many cores there are, one thread moves most of a link's bytes.
  const double cores_for_each_link = std::min(4.0, 1.0 * cores / job.workers());
  return ParseRate(job.link()).value_or(0) / 8 / shrink <=
         cores_for_each_link * kLabBytesPerCoreSecond;
}

std::vector<int> OrderOfLaunches(const Plan& plan) {
  const int jobs = plan.jobs.size();
  std::vector<int> order;
  for (int round = 0; round < plan.repeats; ++round) {
    for (int i = 0; i < jobs; ++i) order.push_back((round + i) % jobs);
  }
  return order;
}

void ClearOutputs(v1::Job& job) {
  job.clear_out();
  job.clear_trace();
  job.clear_metrics_listen();
  job.clear_checkpoint_every();
  job.clear_resume();
  job.clear_max_restarts();
}

bool AsksForStaleness(const v1::Job& job) {
  return IsStale(job) ||
         std::ranges::any_of(job.sweep().staleness(), [](const std::string& choice) {
           return choice != "none" && choice != "0";
         });
}

bool IsTcpRepeat(const Plan& plan, int index) {
  return index > 0 && plan.jobs[index].transport() == "tcp" &&
         plan.jobs[index - 1].transport() == "auto";
}

std::string RunId(const Plan& plan, int index) {
  v1::Job job = plan.jobs[index];
  if (index < plan.baselines) {
    return plan.baselines == 1 ? kBaselineId : absl::StrCat(kBaselineId, "-", job.precision());
  }
  const auto same_link = [&](const v1::Job& other) { return other.link() == job.link(); };
  if (std::ranges::all_of(plan.jobs, same_link)) job.clear_link();
  return absl::StrCat(RunId(job), IsTcpRepeat(plan, index) ? "-tcp" : "");
}

int DedicatedServers(const v1::Job& job) {
  int servers = 0;
  return absl::SimpleAtoi(job.servers(), &servers) ? servers : 0;
}

std::string FormatSize(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB"};
  int unit = 0;
  for (; unit + 1 < std::ssize(kUnits) && bytes > 0 && bytes % 1024 == 0; ++unit) bytes /= 1024;
  return absl::StrCat(bytes, kUnits[unit]);
}

}  // namespace gradsync
