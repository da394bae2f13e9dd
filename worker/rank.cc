#include "worker/rank.h"

#include <fstream>
#include <string>
#include <utility>

#include "core/clock.h"
#include "core/status_macros.h"
#include "runtime/join.h"
#include "worker/job_options.h"
#include "worker/replay.h"
#include "worker/tasks.h"

namespace gradsync {
namespace {

constexpr absl::Duration kProgressPeriod = absl::Milliseconds(200);

// Of this program alone; getrusage would count the one that it replaced.
int64_t PeakRssBytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

absl::StatusOr<v1::RankResult> Work(const v1::Assignment& assignment,
                                    const WorkloadFactory& make_workload, Joined& joined) {
  const v1::Job& job = assignment.job();
  absl::Time last_sent = absl::InfinitePast();
  const auto send_progress = [&](const v1::Progress& progress) {
    if (joined.store->rank() != 0) return;
    if (progress.done() < progress.total() && Now() - last_sent < kProgressPeriod) return;
    last_sent = Now();
    v1::ToCoordinator message;
    *message.mutable_report()->mutable_progress() = progress;
    joined.member->Send(message);
  };
  const TaskContext context{assignment, *joined.store, joined.machine_cpus, send_progress};
  if (assignment.task() == v1::Assignment::TASK_BENCH) return Bench(context);
  const int rank = joined.store->rank();
  ASSIGN_OR_RETURN(const auto workload, NeedsModels(assignment) ? make_workload(job, rank)
                                                                : MakeReplayWorkload(job, rank));
  return Train(context, *workload);
}

}  // namespace

bool NeedsModels(const v1::Assignment& assignment) {
  return assignment.task() != v1::Assignment::TASK_BENCH && assignment.job().profile().empty();
}

absl::Status RunRank(const v1::Assignment& assignment, const WorkloadFactory& make_workload,
                     const RankHooks& hooks) {
  const v1::Job& job = assignment.job();
  // Spinning gains nothing on a shaped link, and would hide how busy the machine really is.
  const bool may_spin = job.link().empty() && job.profile().empty();
  ASSIGN_OR_RETURN(Joined joined, JoinJob(OptionsOf(job), {hooks.on_report, hooks.on_failure,
                                                           ShrinkOf(job), may_spin}));
  absl::StatusOr<v1::RankResult> result = Work(assignment, make_workload, joined);
  if (result.ok()) {
    result->set_rank(joined.store->rank());
    result->set_host(HostName());
    result->set_machine(MachineId());
    result->set_host_cores(static_cast<int>(joined.machine_cpus.size()));
    result->set_peak_rss_bytes(PeakRssBytes());
    v1::ToCoordinator message;
    *message.mutable_report()->mutable_result() = *std::move(result);
    joined.member->Send(message);
  } else {
    joined.store->Fail(result.status());
  }
  return joined.store->Leave();
}

}  // namespace gradsync
