#include "compare/journal.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cluster/hostfile.h"
#include "cluster/layout.h"
#include "compare/axes.h"
#include "compare/result_file.h"
#include "core/status_macros.h"
#include "worker/checkpoint/same_run.h"

namespace gradsync {
namespace {

constexpr int kFormat = 1;

// A baseline sends nothing, and takes its link and shrink from whichever run has the most shrink.
v1::Job AsRecorded(v1::Job job, bool baseline) {
  if (baseline) {
    job.clear_link();
    job.clear_shrink();
  }
  ClearOutputs(job);
  return job;
}

// Returns nothing if only one of the launch and the plan's job at `index` is a baseline.
std::optional<std::vector<std::string>> Differences(const v1::Launches::Launch& launch,
                                                    const Plan& plan, int index) {
  const bool baseline = index < plan.baselines;
  if (launch.baseline() != baseline) return std::nullopt;
  return DifferentSettings(launch.job(), AsRecorded(plan.jobs[index], baseline), Reuse::kTimings);
}

// Returns how the launch differs from the plan's job that is most like it.
std::vector<std::string> FewestDifferences(const v1::Launches::Launch& launch, const Plan& plan) {
  std::optional<std::vector<std::string>> fewest;
  for (int index = 0; index < std::ssize(plan.jobs); ++index) {
    auto differences = Differences(launch, plan, index);
    if (differences && (!fewest || differences->size() < fewest->size()))
      fewest = std::move(differences);
  }
  return fewest.value_or(std::vector<std::string>());
}

// Whether each finished launch would run on the same hosts again. Further hosts may so be added
// for further configurations.
bool KeepsLayouts(const v1::Launches& journal, const v1::Inputs& inputs) {
  const auto before = ParseHostfile(journal.inputs().hosts(), "");
  const auto now = ParseHostfile(inputs.hosts(), "");
  if (!before.ok() || !now.ok()) return false;
  return std::ranges::all_of(journal.launches(), [&](const v1::Launches::Launch& launch) {
    const int workers = launch.job().workers();
    const int servers = DedicatedServers(launch.job());
    return LayOut(*before, workers, servers) == LayOut(*now, workers, servers) &&
           RacksOfWorkers(*before, workers) == RacksOfWorkers(*now, workers);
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
  *launch.mutable_job() = AsRecorded(trial.job, launch.baseline());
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
    return absl::InvalidArgumentError(absl::StrCat("--resume: ", path, why...));
  };
  v1::Launches journal;
  ASSIGN_OR_RETURN(const bool exists, LoadDocument(path, journal));
  if (exists && journal.format() != kFormat)
    return refuse(" has format ", journal.format(), ", but this gradsync reads ", kFormat);
  for (const v1::Launches::Launch& launch : journal.launches()) {
    if (const auto differences = FewestDifferences(launch, plan); !differences.empty()) {
      return refuse(" has a run of ", launch.baseline() ? kBaselineId : RunId(launch.job()),
                    " with other flags than these: it is of ", JoinDifferences(differences),
                    "; give the same, or another --out");
    }
    v1::Assignment assignment;
    assignment.set_task(plan.task);
    *assignment.mutable_job() = launch.job();
    if (!CheckOutcome(assignment, OutcomeOf(launch)).ok()) return refuse(" is damaged");
  }
  if (!journal.launches().empty()) {
    if (KeepsLayouts(journal, inputs)) journal.mutable_inputs()->set_hosts(inputs.hosts());
    // The last launch has the paths at which the journal's inputs were last read.
    RETURN_IF_ERROR(CheckNoDifference(
        path, DifferentInputs(journal.launches().rbegin()->job(), journal.inputs(), plan.jobs[0],
                              inputs, Reuse::kTimings)));
    if (journal.has_machine())
      RETURN_IF_ERROR(CheckNoDifference(path, DifferentMachine(journal.machine(), machine)));
  }
  // Stored inputs stay, since they leave out the files that the program has written since.
  if (!journal.has_inputs() || journal.launches().empty()) *journal.mutable_inputs() = inputs;
  *journal.mutable_machine() = machine;
  return journal;
}

absl::Status CheckNoDifference(const std::string& path,
                               const std::vector<std::string>& differences) {
  if (differences.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--resume: ", path, " has runs of ", JoinDifferences(differences),
                   "; new runs cannot be compared with those, so name another --out"));
}

std::vector<Outcome> FinishedOutcomes(const Plan& plan, int index) {
  std::vector<Outcome> outcomes;
  for (const v1::Launches::Launch& launch : plan.finished.launches()) {
    const auto differences = Differences(launch, plan, index);
    if (differences && differences->empty()) outcomes.push_back(OutcomeOf(launch));
  }
  return outcomes;
}

}  // namespace gradsync
