#include "compare/figures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "compare/plan.h"
#include "utf8_validity.h"

namespace gradsync {
namespace {

// The first steps allocate memory and open connections.
constexpr int kWarmUpSteps = 2;

// A short series keeps at least half of its steps.
std::span<const double> Timed(const google::protobuf::RepeatedField<double>& series) {
  const int warm_up = std::min(kWarmUpSteps, series.size() / 2);
  return std::span(series.data(), series.size()).subspan(warm_up);
}

std::optional<std::string> Oversubscription(const v1::Job& job, const Outcome& outcome) {
  std::map<std::string_view, int> host_threads;
  for (const v1::RankResult& rank : outcome.ranks) host_threads[rank.host()] += job.threads();
  for (const v1::RankResult& rank : outcome.ranks) {
    if (const int threads = host_threads[rank.host()]; threads > rank.host_cores()) {
      return absl::StrFormat("%d compute threads shared %d %s on %s", threads, rank.host_cores(),
                             rank.host_cores() == 1 ? "core" : "cores", rank.host());
    }
  }
  return std::nullopt;
}

std::optional<std::string> Divergence(const v1::Job& /*job*/, const Outcome& outcome) {
  const auto& losses = outcome.ranks[0].losses();
  const auto first = std::ranges::find_if(losses, [](double loss) { return !std::isfinite(loss); });
  if (first == losses.end()) return std::nullopt;
  return absl::StrFormat("the loss was not finite at step %d; try a lower --lr",
                         first - losses.begin() + 1);
}

struct WarningRule {
  std::string_view code;
  bool distorts;
  std::optional<std::string> (*check)(const v1::Job&, const Outcome&);  // Gives the message.
};

constexpr auto kWarningRules = std::to_array<WarningRule>({
    {"oversubscribed", true, Oversubscription},
    {"diverged", false, Divergence},
});

void AddWarnings(const Trial& trial, v1::Run& run) {
  for (const WarningRule& rule : kWarningRules) {
    for (const Outcome& outcome : trial.outcomes) {
      const std::optional<std::string> message = rule.check(trial.job, outcome);
      if (!message.has_value()) continue;
      v1::Warning& warning = *run.add_warnings();
      warning.set_code(rule.code);
      warning.set_message(*message);
      warning.set_distorts(rule.distorts);
      break;
    }
  }
}

void Fail(std::string_view error, v1::Run& run) {
  run.set_status("failed");
  // An error may quote any bytes, and JSON holds only text.
  run.set_error(utf8_range::IsStructurallyValid(error) ? error : absl::CHexEscape(error));
}

// A push-pull is over when its slowest rank has the sum.
void AddPushPulls(const Outcome& outcome, int size, std::vector<double>& seconds) {
  for (int i = 0; i < outcome.ranks[0].sizes(size).seconds_size(); ++i) {
    double slowest = 0;
    for (const v1::RankResult& rank : outcome.ranks) {
      slowest = std::max(slowest, rank.sizes(size).seconds(i));
    }
    seconds.push_back(slowest);
  }
}

void AddSizeFigures(const Trial& trial, int size, v1::Run& run) {
  std::vector<double> seconds;
  for (const Outcome& outcome : trial.outcomes) {
    AddPushPulls(outcome, size, seconds);
    for (const v1::RankResult& rank : outcome.ranks) {
      const v1::SizeResult& result = rank.sizes(size);
      run.set_wrong_elements(run.wrong_elements() + result.wrong_elements());
      run.set_bytes_sent_per_step(std::max(run.bytes_sent_per_step(), result.bytes_sent()));
      run.set_algorithm(result.algorithm());
    }
  }
  run.set_seconds(Median(std::move(seconds)));
  if (run.seconds() > 0) {
    const double bandwidth = run.bytes() / run.seconds();
    run.set_algorithm_bytes_per_second(bandwidth);
    run.set_bus_bytes_per_second(bandwidth * 2 * (run.workers() - 1) / run.workers());
  }
  if (run.wrong_elements() > 0) {
    Fail(absl::StrCat(run.wrong_elements(), " elements came back wrong"), run);
  }
}

}  // namespace

absl::Status CheckOutcome(const v1::Assignment& assignment, const Outcome& outcome) {
  const v1::Job& job = assignment.job();
  const auto is_whole = [&](const v1::RankResult& rank) {
    if (assignment.task() != v1::Assignment::TASK_BENCH) return !rank.step_seconds().empty();
    const auto timings = &v1::SizeResult::seconds_size;
    return rank.sizes_size() == job.sizes_size() &&
           std::ranges::equal(rank.sizes(), outcome.ranks[0].sizes(), {}, timings, timings);
  };
  if (std::ssize(outcome.ranks) == job.workers() && std::ranges::all_of(outcome.ranks, is_whole)) {
    return absl::OkStatus();
  }
  return absl::InternalError("the job ended without a whole result from every worker");
}

v1::Run DescribeRun(const Trial& trial) {
  const v1::Job& job = trial.job;
  v1::Run run;
  run.set_id(trial.id);
  run.set_status(trial.outcomes.empty() ? "planned" : "ok");
  if (!trial.failure.ok()) Fail(trial.failure.message(), run);
  run.set_source("measured");
  run.set_transport(job.transport());
  run.set_mode(job.mode());
  run.set_workers(job.workers());
  run.set_servers(DedicatedServers(job));
  run.set_colocated(job.servers() == "colocated");
  run.set_algorithm(job.algorithm());
  run.set_overlap(job.overlap());
  run.set_repeats(trial.outcomes.size());
  *run.mutable_config() = job;
  // The folder now holds a result, so a configuration that named it could not be run again.
  run.mutable_config()->clear_out();
  for (const Outcome& outcome : trial.outcomes) {
    run.set_worker_hosts(outcome.worker_hosts);
    run.set_hosts(outcome.hosts);
    for (const v1::RankResult& rank : outcome.ranks) {
      run.set_worker_peak_rss_bytes(std::max(run.worker_peak_rss_bytes(), rank.peak_rss_bytes()));
    }
    for (int64_t bytes : outcome.server_peak_rss_bytes) {
      run.set_server_peak_rss_bytes(std::max(run.server_peak_rss_bytes(), bytes));
    }
  }
  AddWarnings(trial, run);
  return run;
}

Measurement MeasureSteps(const Trial& trial) {
  v1::Run run = DescribeRun(trial);
  if (run.status() != "ok") return {std::move(run)};
  Rounds rounds;
  std::vector<double> exposed_seconds;
  for (const Outcome& outcome : trial.outcomes) {
    // One rank's steps, because each step's maximum over the ranks would count a wait twice.
    const auto slowest = std::ranges::max_element(
        outcome.ranks, {}, [](const v1::RankResult& r) { return Mean(Timed(r.step_seconds())); });
    const std::span<const double> steps = Timed(slowest->step_seconds());
    rounds.emplace_back(steps.begin(), steps.end());
    for (const v1::RankResult& rank : outcome.ranks) {
      exposed_seconds.push_back(Mean(Timed(rank.exposed_comm_seconds())));
      run.set_bytes_sent_per_step(std::max(run.bytes_sent_per_step(), rank.bytes_sent_per_step()));
      run.set_parameters(rank.parameters());
    }
  }
  run.set_step_seconds(StepSeconds(rounds));
  run.set_samples_per_second(trial.job.batch_size() / run.step_seconds() * run.workers());
  run.set_exposed_comm_seconds(Mean(exposed_seconds));
  return {std::move(run), std::move(rounds)};
}

void AddTraining(const Outcome& outcome, v1::Run& run) {
  const v1::RankResult& first = outcome.ranks[0];
  *run.mutable_losses() = first.losses();
  if (first.has_test_accuracy()) run.set_test_accuracy(first.test_accuracy());
  run.set_test_samples(first.test_samples());
  for (const v1::RankResult& rank : outcome.ranks) {
    if (!rank.weight_digest().empty()) run.add_weight_digests(rank.weight_digest());
    if (rank.weight_digest() != first.weight_digest()) {
      Fail(absl::StrFormat("ranks 0 and %d ended with different weights", rank.rank()), run);
    }
  }
}

void AddEfficiency(const Measurement& baseline, Measurement& measurement) {
  v1::Run& run = measurement.run;
  if (baseline.run.status() != "ok" || run.status() != "ok") return;
  const size_t pairs = std::min(baseline.rounds.size(), measurement.rounds.size());
  run.set_baseline_samples_per_second(baseline.run.config().batch_size() /
                                      StepSeconds(std::span(baseline.rounds).first(pairs)));
  // With the same batch on each worker, efficiency is a ratio of step times.
  const Ratio efficiency = Speedup(measurement.rounds, baseline.rounds);
  run.set_efficiency(efficiency.value);
  run.set_efficiency_low(efficiency.low);
  run.set_efficiency_high(efficiency.high);
  run.set_efficiency_per_machine(efficiency.value * run.worker_hosts() / run.hosts());
}

std::vector<v1::Run> MeasureSizes(const Trial& trial) {
  std::vector<v1::Run> runs(trial.job.sizes_size(), DescribeRun(trial));
  for (int size = 0; size < trial.job.sizes_size(); ++size) {
    v1::Run& run = runs[size];
    run.set_bytes(trial.job.sizes(size));
    run.set_id(absl::StrCat(trial.id, "-", FormatSize(run.bytes())));
    run.mutable_config()->clear_sizes();
    run.mutable_config()->add_sizes(run.bytes());
    if (run.status() == "ok") AddSizeFigures(trial, size, run);
  }
  return runs;
}

}  // namespace gradsync
