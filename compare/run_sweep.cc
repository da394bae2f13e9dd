#include "compare/run_sweep.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "base/status_macros.h"
#include "compare/bench_figures.h"
#include "compare/figures.h"
#include "compare/journal.h"
#include "compare/result_file.h"
#include "compare/verdict.h"
#include "compare/wires.h"

namespace gradsync {
namespace {

using Observers = std::vector<SweepObserver*>;

void Notify(const Observers& observers, auto event, const auto&... arguments) {
  for (SweepObserver* observer : observers) (observer->*event)(arguments...);
}

bool HasRun(const Trial& trial) { return !trial.outcomes.empty() || !trial.failure.ok(); }

// A repeat over TCP adds nothing if the trial that it repeats turned out to use TCP, or no wire.
bool IsNeedless(std::span<const Trial> trials, int index) {
  if (trials[index].tcp_repeat_of.empty() || HasRun(trials[index])) return false;
  const std::vector<Outcome>& outcomes = trials[index - 1].outcomes;
  v1::Run original;
  AddWires(outcomes, original);
  return !outcomes.empty() && (original.wire().empty() || original.wire() == kTcpWire);
}

void AddComparison(std::span<const Trial> baseline_trials, std::span<const Trial> trials,
                   int with_full_overlap, v1::Result& result) {
  std::map<std::optional<Precision>, Measurement> baselines;
  for (const Trial& trial : baseline_trials) {
    v1::Run& run = baselines.empty() ? *result.mutable_baseline() : *result.add_other_baselines();
    run = (baselines[PrecisionOf(trial.job.workload)] = MeasureSteps(trial)).run;
    // Workers that exchange boundaries compute together just what one worker computes alone, so
    // the baseline's accuracy is the reference for theirs.
    if (TraitsOf(trial.job.workload).exchanges_boundary && run.status() == "ok")
      AddTraining(trial.outcomes[0], run);
  }
  std::vector<Measurement> launched;
  for (int index = 0; index < std::ssize(trials); ++index) {
    if (IsNeedless(trials, index)) continue;
    const Trial& trial = trials[index];
    Measurement measurement = MeasureSteps(trial);
    if (measurement.run.status() == "ok") AddTraining(trial.outcomes[0], measurement.run);
    AddEfficiency(baselines[PrecisionOf(trial.job.workload)], measurement);
    if (index + with_full_overlap >= std::ssize(trials)) {
      *result.add_with_full_overlap() = measurement.run;
      continue;
    }
    *result.add_runs() = measurement.run;
    if (HasRun(trial)) launched.push_back(std::move(measurement));
  }
  for (v1::Verdict& verdict : Judge(launched)) *result.add_verdicts() = std::move(verdict);
}

absl::Status Launch(Task task, Launcher& launcher, const Observers& observers, Trial& trial) {
  Assignment assignment = {task, trial.job};
  if (!trial.outcomes.empty()) assignment.job.output.trace.clear();
  const auto on_report = [&](const v1::Report& report) {
    if (report.has_progress()) Notify(observers, &SweepObserver::OnProgress, report.progress());
    if (report.has_heartbeat()) Notify(observers, &SweepObserver::OnHeartbeat, report.heartbeat());
  };
  ASSIGN_OR_RETURN(Outcome outcome, launcher.Run(assignment, on_report));
  RETURN_IF_ERROR(CheckOutcome(assignment, outcome));
  if (!assignment.job.output.trace.empty()) {
    Notify(observers, &SweepObserver::OnTrace,
           TracedRun{trial.id, ShrinkOf(trial.job.placement), outcome.ranks});
    for (v1::RankResult& rank : outcome.ranks) rank.clear_trace();
  }
  Notify(observers, &SweepObserver::OnOutcome, trial, outcome);
  trial.outcomes.push_back(std::move(outcome));
  return absl::OkStatus();
}

// A restart does not help after a signal, an unsuitable checkpoint or numbers that are not finite.
bool RestartMayHelp(const absl::Status& failure) {
  return !failure.ok() && !absl::IsCancelled(failure) && !absl::IsInvalidArgument(failure) &&
         !absl::IsOutOfRange(failure);
}

// Until a program joins the job, it does the same in every configuration. So if the baseline failed
// that early, every other run would too.
bool ProgramCannotStart(const Plan& plan, std::span<const Trial> trials) {
  return plan.baselines > 0 && trials[0].outcomes.empty() &&
         absl::StrContains(trials[0].failure.message(), " before it joined the job");
}

std::vector<int> LaunchesLeft(const Plan& plan, std::span<const Trial> trials) {
  std::vector<int> order;
  std::vector<size_t> launches(trials.size());
  for (const int index : OrderOfLaunches(plan)) {
    if (++launches[index] > trials[index].outcomes.size() && !IsNeedless(trials, index))
      order.push_back(index);
  }
  return order;
}

}  // namespace

std::vector<Trial> MakeTrials(const Plan& plan) {
  std::vector<std::vector<Outcome>> finished = FinishedOutcomes(plan);
  std::vector<Trial> trials(plan.jobs.size());
  for (int i = 0; i < std::ssize(trials); ++i) {
    trials[i] = {.id = RunId(plan, i),
                 .job = plan.jobs[i],
                 .outcomes = std::move(finished[i]),
                 .profile = plan.profile.has_value() ? &*plan.profile : nullptr,
                 .tcp_repeat_of = IsTcpRepeat(plan, i) ? RunId(plan, i - 1) : "",
                 .compared = plan.baselines > 0};
  }
  return trials;
}

v1::Result Summarize(const Plan& plan, std::span<const Trial> trials,
                     const v1::Environment& environment, std::string_view status) {
  v1::Result result;
  result.set_format(kResultFormat);
  result.set_status(status);
  result.set_command_line(plan.command_line);
  *result.mutable_environment() = environment;
  result.mutable_left_out()->Assign(plan.left_out.begin(), plan.left_out.end());
  for (const Trial& trial : trials) {
    if (trial.outcomes.empty()) continue;
    result.mutable_environment()->set_framework(trial.outcomes[0].ranks[0].framework());
  }
  if (plan.baselines > 0) {
    result.set_command("compare");
    AddComparison(trials.first(plan.baselines), trials.subspan(plan.baselines),
                  plan.with_full_overlap, result);
  } else if (plan.task == Task::kBench) {
    result.set_command("bench");
    for (const Trial& trial : trials) {
      for (v1::Run& run : MeasureSizes(trial)) *result.add_runs() = std::move(run);
    }
  } else {
    result.set_command("train");
    v1::Run run = MeasureTraining(trials[0]);
    if (run.status() == "ok") AddTraining(trials[0].outcomes[0], run);
    *result.add_runs() = run;
  }
  return result;
}

v1::Result RunSweep(const Plan& plan, const v1::Environment& environment, Launcher& launcher,
                    const Observers& observers) {
  std::vector<Trial> trials = MakeTrials(plan);
  std::vector<int> order = LaunchesLeft(plan, trials);
  Notify(observers, &SweepObserver::OnBegin, plan, DescribeStart(plan, environment));
  bool stopped = false;
  for (int launch = 0; launch < std::ssize(order); ++launch) {
    const int index = order[launch];
    Trial& trial = trials[index];
    Notify(observers, &SweepObserver::OnLaunch, trial, launch, order.size());
    absl::Status status = Launch(plan.task, launcher, observers, trial);
    while (RestartMayHelp(status) && std::ssize(trial.restarts) < trial.job.output.max_restarts) {
      Notify(observers, &SweepObserver::OnRestart, trial.restarts.emplace_back(status));
      trial.job.output.resume = true;
      Notify(observers, &SweepObserver::OnLaunch, trial, launch, order.size());
      status = Launch(plan.task, launcher, observers, trial);
    }
    stopped = absl::IsCancelled(status);
    if (stopped) break;
    stopped = status.ok() && trial.outcomes.back().stopped;
    trial.failure = status;
    const auto is_dropped = [&](int i) { return !trials[i].failure.ok() || IsNeedless(trials, i); };
    order.erase(std::remove_if(order.begin() + launch + 1, order.end(), is_dropped), order.end());
    Notify(observers, &SweepObserver::OnLaunchEnd, status,
           Summarize(plan, trials, environment, "running"));
    if (ProgramCannotStart(plan, trials)) break;
  }
  v1::Result result = Summarize(plan, trials, environment, "ok");
  const auto failed = [](const v1::Run* run) { return run->status() == "failed"; };
  if (std::ranges::any_of(AllRuns(result), failed)) result.set_status("failed");
  if (stopped) result.set_status("stopped");
  Notify(observers, &SweepObserver::OnEnd, result);
  return result;
}

v1::Result DescribePlan(const Plan& plan, const v1::Environment& environment) {
  std::vector<Trial> trials = MakeTrials(plan);
  for (Trial& trial : trials) trial.outcomes.clear();
  return Summarize(plan, trials, environment, "planned");
}

v1::Result DescribeStart(const Plan& plan, const v1::Environment& environment) {
  return Summarize(plan, MakeTrials(plan), environment, "running");
}

v1::Result DescribeFailure(const Assignment& assignment, const absl::Status& failure,
                           const v1::Environment& environment) {
  const Plan plan = {assignment.task, {assignment.job}};
  std::vector<Trial> trials = MakeTrials(plan);
  trials[0].failure = failure;
  return Summarize(plan, trials, environment, "failed");
}

}  // namespace gradsync
