#include "compare/journal.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "base/status_macros.h"
#include "cluster/hostfile.h"
#include "cluster/layout.h"
#include "compare/result_file.h"
#include "job/same_run.h"
#include "job/stored_job.h"
#include "job/sweep.h"

namespace gradsync {
namespace {

constexpr int kFormat = 1;

// Returns how the launch differs from the plan's job at `index`, or nothing if only one of the two
// is a baseline. `job` is the launch's.
std::optional<std::vector<std::string>> Differences(const v1::Launches::Launch& launch,
                                                    const Job& job, const Plan& plan, int index) {
  if (launch.baseline() != (index < plan.baselines)) return std::nullopt;
  return DifferentSettings(job, plan.jobs[index],
                           launch.baseline() ? Reuse::kBaselineTimings : Reuse::kTimings);
}

// Returns how the launch differs from the plan's job that is most like it.
std::vector<std::string> FewestDifferences(const v1::Launches::Launch& launch, const Job& job,
                                           const Plan& plan) {
  std::optional<std::vector<std::string>> fewest;
  for (int index = 0; index < std::ssize(plan.jobs); ++index) {
    auto differences = Differences(launch, job, plan, index);
    if (differences && (!fewest || differences->size() < fewest->size()))
      fewest = std::move(differences);
  }
  return fewest.value_or(std::vector<std::string>());
}

// Whether each of the finished jobs would run on the same hosts again. A resumed comparison may
// therefore add hosts for further configurations.
bool KeepsLayouts(const std::vector<Job>& finished, const v1::Inputs& earlier,
                  const v1::Inputs& inputs) {
  const auto before = ParseHostfile(earlier.hosts(), "");
  const auto now = ParseHostfile(inputs.hosts(), "");
  if (!before.ok() || !now.ok()) return false;
  return std::ranges::all_of(finished, [&](const Job& job) {
    const int servers = DedicatedServers(job);
    return LayOut(*before, job.workers, servers) == LayOut(*now, job.workers, servers) &&
           RacksOfWorkers(*before, job.workers) == RacksOfWorkers(*now, job.workers);
  });
}

Outcome OutcomeOf(const v1::Launches::Launch& launch) {
  return {.ranks = {launch.ranks().begin(), launch.ranks().end()},
          .worker_hosts = launch.worker_hosts(),
          .hosts = launch.hosts(),
          .server_peak_rss_bytes = {launch.server_peak_rss_bytes().begin(),
                                    launch.server_peak_rss_bytes().end()},
          .lone_server_machines = {launch.lone_server_machines().begin(),
                                   launch.lone_server_machines().end()}};
}

}  // namespace

std::string JournalPath(const std::string& folder) {
  return std::filesystem::path(folder) / "launches.json";
}

void AddToJournal(const Trial& trial, const Outcome& outcome, v1::Launches& journal) {
  journal.set_format(kFormat);
  v1::Launches::Launch& launch = *journal.add_launches();
  launch.set_baseline(IsBaselineId(trial.id));
  Job job = trial.job;
  job.output = {};
  *launch.mutable_job() = ToProto(job);
  launch.mutable_ranks()->Assign(outcome.ranks.begin(), outcome.ranks.end());
  launch.set_worker_hosts(outcome.worker_hosts);
  launch.set_hosts(outcome.hosts);
  launch.mutable_server_peak_rss_bytes()->Assign(outcome.server_peak_rss_bytes.begin(),
                                                 outcome.server_peak_rss_bytes.end());
  launch.mutable_lone_server_machines()->Assign(outcome.lone_server_machines.begin(),
                                                outcome.lone_server_machines.end());
}

absl::StatusOr<v1::Launches> OpenJournal(const std::string& folder, const Plan& plan,
                                         const v1::Inputs& inputs, const v1::Machine& machine) {
  const std::string path = JournalPath(folder);
  const auto refuse = [&](const auto&... why) {
    return InvalidArgument("--resume: ", path, why...);
  };
  v1::Launches journal;
  ASSIGN_OR_RETURN(const bool exists, LoadDocument(path, journal));
  if (exists && journal.format() != kFormat)
    return refuse(" has format ", journal.format(), ", but this gradsync reads ", kFormat);
  std::vector<Job> finished;
  for (const v1::Launches::Launch& launch : journal.launches()) {
    const absl::StatusOr<Job> job = FromProto(launch.job());
    if (!job.ok()) return refuse(" is damaged: ", job.status().message());
    finished.push_back(*job);
    if (const auto differences = FewestDifferences(launch, *job, plan); !differences.empty()) {
      return refuse(" has a run of ", launch.baseline() ? kBaselineId : RunId(*job),
                    " with other flags than these: it was run with ", JoinDifferences(differences),
                    "; give the same, or another --out");
    }
    if (!CheckOutcome({plan.task, *job}, OutcomeOf(launch)).ok()) return refuse(" is damaged");
  }
  if (!journal.launches().empty()) {
    if (KeepsLayouts(finished, journal.inputs(), inputs))
      journal.mutable_inputs()->set_hosts(inputs.hosts());
    // The last launch has the paths at which the journal's inputs were last read.
    RETURN_IF_ERROR(CheckNoDifference(
        path,
        DifferentInputs(finished.back(), journal.inputs(), plan.jobs[0], inputs, Reuse::kTimings)));
    if (journal.has_machine())
      RETURN_IF_ERROR(CheckNoDifference(path, DifferentMachine(journal.machine(), machine)));
  }
  // Stored inputs are kept, because they leave out the files that the program has written since.
  if (!journal.has_inputs() || journal.launches().empty()) *journal.mutable_inputs() = inputs;
  *journal.mutable_machine() = machine;
  return journal;
}

absl::Status CheckNoDifference(const std::string& path,
                               const std::vector<std::string>& differences) {
  if (differences.empty()) return absl::OkStatus();
  return InvalidArgument("--resume: ", path, " has runs that were made with ",
                         JoinDifferences(differences),
                         "; new runs cannot be compared with those, so name another --out");
}

std::vector<std::vector<Outcome>> FinishedOutcomes(const Plan& plan) {
  std::vector<std::vector<Outcome>> outcomes(plan.jobs.size());
  for (const v1::Launches::Launch& launch : plan.finished.launches()) {
    const Job job = FromProto(launch.job()).value();  // OpenJournal has checked it.
    for (int index = 0; index < std::ssize(plan.jobs); ++index) {
      const auto differences = Differences(launch, job, plan, index);
      if (differences && differences->empty()) outcomes[index].push_back(OutcomeOf(launch));
    }
  }
  return outcomes;
}

}  // namespace gradsync
