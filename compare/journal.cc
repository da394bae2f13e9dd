#include "compare/journal.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "compare/axes.h"
#include "compare/result_file.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

constexpr int kFormat = 1;

// Without what may change on resuming, since no figure of a launch depends on it.
v1::Job Essentials(v1::Job job, bool baseline) {
  // It sends nothing, and takes these from whichever run has the most shrink.
  if (baseline) {
    job.clear_link();
    job.clear_shrink();
  }
  ClearOutputs(job);
  job.clear_repeats();
  job.clear_timeout();
  return job;
}

bool IsOf(const v1::Launches::Launch& launch, const Plan& plan, int index) {
  const bool baseline = index < plan.baselines;
  return launch.baseline() == baseline && google::protobuf::util::MessageDifferencer::Equivalent(
                                              launch.job(), Essentials(plan.jobs[index], baseline));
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
  *launch.mutable_job() = Essentials(trial.job, launch.baseline());
  launch.mutable_ranks()->Assign(outcome.ranks.begin(), outcome.ranks.end());
  launch.set_worker_hosts(outcome.worker_hosts);
  launch.set_hosts(outcome.hosts);
  launch.mutable_server_peak_rss_bytes()->Assign(outcome.server_peak_rss_bytes.begin(),
                                                 outcome.server_peak_rss_bytes.end());
  launch.mutable_lone_server_machines()->Assign(outcome.lone_server_machines.begin(),
                                                outcome.lone_server_machines.end());
}

absl::StatusOr<v1::Launches> ReadJournal(const std::string& folder, const Plan& plan) {
  const std::string path = JournalPath(folder);
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("--resume: ", path, why...));
  };
  v1::Launches journal;
  ASSIGN_OR_RETURN(const bool exists, LoadDocument(path, journal));
  if (exists && journal.format() != kFormat)
    return refuse(" has format ", journal.format(), ", but this gradsync reads ", kFormat);
  for (const v1::Launches::Launch& launch : journal.launches()) {
    const auto is_of = [&](int index) { return IsOf(launch, plan, index); };
    if (std::ranges::none_of(std::views::iota(0, static_cast<int>(plan.jobs.size())), is_of)) {
      return refuse(" has a run of ", launch.baseline() ? kBaselineId : RunId(launch.job()),
                    " with other flags than these; give the same, or another --out");
    }
    v1::Assignment assignment;
    assignment.set_task(plan.task);
    *assignment.mutable_job() = launch.job();
    if (!CheckOutcome(assignment, OutcomeOf(launch)).ok()) return refuse(" is damaged");
  }
  return journal;
}

std::vector<Outcome> FinishedOutcomes(const Plan& plan, int index) {
  std::vector<Outcome> outcomes;
  for (const v1::Launches::Launch& launch : plan.finished.launches()) {
    if (IsOf(launch, plan, index)) outcomes.push_back(OutcomeOf(launch));
  }
  return outcomes;
}

}  // namespace gradsync
