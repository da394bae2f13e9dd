#include "cli/prepare.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "base/status_macros.h"
#include "cluster/own_rank_launcher.h"
#include "cluster/programs.h"
#include "core/gpu/vendor.h"
#include "job/command_line.h"
#include "job/job.h"
#include "job/profile.h"
#include "job/sweep.h"
#include "job/workload.h"

namespace gradsync {
namespace {

absl::StatusOr<int64_t> TrainingSamplesFor(const Job& job, const System& system) {
  if (!TraitsOf(job.workload).has_weights) return 0;
  if (system.has_models) return system.count_training_samples(job);
  return InvalidArgument(
      "this install has no built-in models. Give your own program, as in `-- python train.py`, or "
      "a profile to replay or predict, as in `--profile resnet50`. For the built-in models, "
      "install with `./dev install PREFIX`");
}

absl::StatusOr<int> GpuCapacityFor(Task task, const Job& job, const Launcher& launcher) {
  ASSIGN_OR_RETURN(const int capacity, launcher.GpuCapacity());
  // Unless the user asked for GPUs, a bench on a machine without NCCL falls back to its CPUs.
  if (task == Task::kBench && job.device != Device::kCuda && HostfileOf(job.placement).empty())
    RETURN_IF_ERROR(LoadNccl().status());
  if (TorchHasCuda() || !TraitsOf(job.workload).has_weights) return capacity;
  return absl::NotFoundError(
      "this build's LibTorch is for CPUs; build with './dev --cuda build', and run "
      "build/cuda/gradsync");
}

}  // namespace

// The cheapest checks come first.
absl::StatusOr<PreparedPlan> PreparePlan(const Request& request, const System& system) {
  const Task task = request.command->task;
  Sweep sweep = request.sweep;
  if (system.own_rank) sweep.workers = {system.own_rank->workers};
  const Job& job = sweep.base;

  Resources resources = {.cores = std::max(1, system.environment.cores())};
  ASSIGN_OR_RETURN(resources.profile, LoadProfile(job.workload));
  ASSIGN_OR_RETURN(resources.training_samples, TrainingSamplesFor(job, system));
  ASSIGN_OR_RETURN(std::unique_ptr<Launcher> launcher, system.make_launcher(job));
  resources.capacity = launcher->Capacity(job.threads);
  const bool may_use_gpus = job.device != Device::kCpu && !resources.profile;
  resources.gpu_capacity = may_use_gpus ? GpuCapacityFor(task, job, *launcher) : 0;
  if (HostfileOf(job.placement).empty()) resources.memory_bytes = system.memory_bytes;

  ASSIGN_OR_RETURN(Plan plan, MakePlan(task, sweep, resources));
  if (system.own_rank) RETURN_IF_ERROR(CheckPlanOfOwnRank(plan, *system.own_rank));
  for (const Job& each : plan.jobs) RETURN_IF_ERROR(launcher->Check(each));
  plan.command_line = CommandLineOf(request);
  return PreparedPlan{std::move(plan), std::move(launcher)};
}

}  // namespace gradsync
