#include "compare/predict/prediction.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>
#include <utility>
#include <vector>

#include "compare/axes.h"
#include "compare/bottleneck.h"
#include "compare/bounds.h"
#include "compare/predict/assumptions.h"
#include "compare/predict/simulation.h"
#include "compare/sweep.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/profile.h"

namespace gradsync::predict {
namespace {

// Each may take a few hundred megabytes.
constexpr unsigned kMostSimulationsAtOnce = 4;

void AddSteps(const v1::Job& job, const v1::Profile& profile, const Simulated& simulated,
              v1::RankResult& rank) {
  // All alike, so that no figure has an interval.
  const int steps = static_cast<int>(std::max<int64_t>(4, job.steps()));
  for (int step = 0; step < steps; ++step) {
    rank.add_step_seconds(simulated.step_seconds);
    rank.add_exposed_comm_seconds(simulated.exposed_comm_seconds);
  }
  rank.set_bytes_sent_per_step(std::llround(simulated.bytes_sent));
  rank.set_parameters(ParametersOf(profile));
  rank.set_algorithm(simulated.algorithm);
  rank.set_overlap(job.overlap());
  rank.set_compression(job.compression());
}

// Where the workers wait although the gradients need not fill a link, only another simulation, on
// links without a limit, can tell whether the links are the cause.
void AddStepOnUnlimitedLinks(const v1::Costs& costs, Trial& trial) {
  if (trial.profile == nullptr || trial.outcomes.empty()) return;
  v1::RankResult& rank = trial.outcomes[0].ranks[0];
  v1::Job job = trial.job;
  const auto bytes = static_cast<double>(GradientBytesOf(*trial.profile, CompressionOf(job)));
  if (rank.exposed_comm_seconds(0) < kLeastWaitShare * rank.step_seconds(0) ||
      FindBusiestLink(job, bytes).seconds > kFullLinkShare * rank.step_seconds(0)) {
    return;
  }
  constexpr char kFastestRate[] = "10tbit";
  job.set_link(kFastestRate);
  if (job.has_hosts_per_rack()) job.set_uplink(kFastestRate);
  const absl::StatusOr<Simulated> unlimited = Simulate(job, *trial.profile, costs);
  trial.failure = unlimited.status();
  if (unlimited.ok()) rank.set_step_seconds_on_unlimited_links(unlimited->step_seconds);
}

void AddSize(const Simulated& simulated, v1::RankResult& rank) {
  v1::SizeResult& size = *rank.add_sizes();
  size.add_seconds(simulated.step_seconds);
  size.set_bytes_sent(std::llround(simulated.bytes_sent));
  size.set_algorithm(simulated.algorithm);
}

void Complete(v1::Run& run) {
  run.set_device(run.config().device());
  run.set_efficiency_low(run.efficiency());
  run.set_efficiency_high(run.efficiency());
  run.clear_cpu_seconds();
  const v1::Job& job = run.config();
  if (!job.has_worker_price() || run.samples_per_second() == 0) return;
  const double hourly = run.workers() * job.worker_price() + run.servers() * job.server_price();
  run.set_cost_per_million_samples(hourly / 3600 / run.samples_per_second() * 1e6);
}

}  // namespace

absl::StatusOr<Outcome> Predictor::OutcomeOf(const v1::Job& job) const {
  Outcome outcome;
  v1::RankResult& rank = outcome.ranks.emplace_back();
  Simulated simulated;
  if (plan_.profile.has_value()) {
    ASSIGN_OR_RETURN(simulated, Simulate(job, *plan_.profile, calibration_.costs));
    AddSteps(job, *plan_.profile, simulated, rank);
  }
  for (const int64_t bytes : job.sizes()) {
    ASSIGN_OR_RETURN(simulated, SimulatePushPull(job, bytes, calibration_.costs));
    AddSize(simulated, rank);
  }
  for (v1::Notice& notice : DoubtsAbout(job, simulated, calibration_)) {
    *rank.add_notices() = std::move(notice);
  }
  outcome.worker_hosts = simulated.worker_hosts;
  outcome.hosts = simulated.hosts;
  return outcome;
}

void Predictor::Fill(Trial& trial) const {
  trial.predicted = true;
  absl::StatusOr<Outcome> outcome = OutcomeOf(trial.job);
  trial.failure = outcome.status();
  if (outcome.ok()) trial.outcomes = {*std::move(outcome)};
}

v1::Result Predictor::PredictPlan(const v1::Environment& environment) const {
  std::vector<Trial> trials = MakeTrials(plan_);
  {
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> threads(
        std::clamp<unsigned>(environment.cores(), 1, kMostSimulationsAtOnce));
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (size_t i = next++; i < trials.size(); i = next++) {
          Fill(trials[i]);
          AddStepOnUnlimitedLinks(calibration_.costs, trials[i]);
        }
      });
    }
  }
  const bool ok = std::ranges::all_of(trials, &absl::Status::ok, &Trial::failure);
  v1::Result result = Summarize(plan_, trials, environment, ok ? "ok" : "failed");
  result.set_command("predict");
  if (result.has_baseline()) Complete(*result.mutable_baseline());
  std::ranges::for_each(*result.mutable_runs(), Complete);
  std::ranges::for_each(*result.mutable_with_full_overlap(), Complete);
  v1::Costs& costs = *result.mutable_prediction()->mutable_costs() = calibration_.costs;
  costs.set_latency_seconds(absl::ToDoubleSeconds(FromProto(plan_.jobs[0].latency())));
  return result;
}

v1::Run Predictor::PredictRun(const v1::Job& job) const {
  const auto measure = [&](const v1::Job& each) {
    v1::Job unlinked = each;
    unlinked.clear_link();
    Trial trial = {.id = RunId(unlinked), .job = each, .profile = &plan_.profile.value()};
    Fill(trial);
    return MeasureSteps(trial);
  };
  Measurement measurement = measure(job);
  AddEfficiency(measure(plan_.jobs[0]), measurement);
  Complete(measurement.run);
  return measurement.run;
}

}  // namespace gradsync::predict
