#include "compare/figures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "compare/bottleneck.h"
#include "compare/bounds.h"
#include "compare/plan.h"
#include "compare/warnings.h"
#include "compare/wires.h"
#include "core/data_type.h"
#include "runtime/job_options.h"
#include "runtime/option_names.h"
#include "utf8_validity.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

// Keeps the largest over ranks and launches, at full scale.
void AddTraffic(int64_t payload_bytes, int64_t wire_bytes, const v1::CpuLoad& cpu, v1::Run& run) {
  run.set_bytes_sent_per_step(std::max(run.bytes_sent_per_step(), payload_bytes * run.shrink()));
  run.set_wire_bytes_per_step(std::max(run.wire_bytes_per_step(), wire_bytes * run.shrink()));
  run.set_cpu_load(std::max(run.cpu_load(), cpu.mean()));
}

// `bytes` are those of the gradients as they travel.
void AddBound(const Trial& trial, double bytes, v1::Run& run) {
  if (trial.job.link().empty()) return;
  const v1::Job& job = trial.job;
  run.set_busiest_link_bytes(std::llround(FindBusiestLink(job, bytes).bytes));
  run.set_bound_seconds(trial.profile != nullptr ? ShortestStepSeconds(job, *trial.profile)
                                                 : ShortestPushPullSeconds(job, bytes));
  // Of workers that share a host, it is not known how much of their boundaries' traffic leaves it.
  if (!IsGraph(job) || job.workers_per_host() > 1) return;
  run.set_busiest_link_bytes(std::max(run.busiest_link_bytes(), run.bytes_sent_per_step()));
  run.set_bound_seconds(std::max(
      run.bound_seconds(), SecondsOnLink(job, run.bytes_sent_per_step()) - BurstSeconds(job)));
}

void AddGraphTraffic(const v1::RankResult& rank, v1::Run& run) {
  run.set_boundary_bytes_per_step(
      std::max(run.boundary_bytes_per_step(), rank.boundary_bytes_per_step()));
  run.set_weight_bytes_per_step(std::max(run.weight_bytes_per_step(), rank.bytes_sent_per_step()));
}

void Fail(std::string_view error, v1::Run& run) {
  run.set_status("failed");
  run.set_error(AsText(error));
}

void Warn(std::string_view code, std::string_view message, v1::Run& run) {
  v1::Warning& warning = *run.add_warnings();
  warning.set_code(code);
  warning.set_message(AsText(message));
}

// Many ranks and launches may notice the same kind of thing. The first speaks for them.
void AddNotices(const v1::RankResult& rank, v1::Run& run) {
  const auto earlier = run.warnings();
  for (const v1::Notice& notice : rank.notices()) {
    if (std::ranges::count(earlier, notice.code(), &v1::Warning::code) == 0) {
      Warn(notice.code(), notice.message(), run);
    }
  }
}

// The user's program chooses what the job has not, and may be unable to do what it has.
void AddChoicesOfProgram(const v1::Job& job, const v1::RankResult& first, v1::Run& run) {
  run.set_device(first.gpu().empty() ? "cpu" : "cuda");
  run.set_overlap(first.overlap());
  run.set_compression(first.compression());
  const auto check = [&](std::string_view flag, std::string_view asked, std::string_view in_force) {
    if (asked.empty() || asked == in_force) return;
    Warn("not_applied",
         absl::StrFormat("--%s %s was not applied: %s", flag, asked,
                         in_force.empty() ? "the program does not use gradsync.torch"
                                          : absl::StrCat("the program ran with ", in_force)),
         run);
  };
  if (job.device() == "cuda") check("device", job.device(), run.device());
  check("overlap", job.overlap(), first.overlap());
  check("compression", job.compression(), first.compression());
  if (first.step_seconds_size() < job.steps()) {
    Warn("ended_early",
         absl::StrFormat("the program ended after %d of the %d steps", first.step_seconds_size(),
                         job.steps()),
         run);
  }
}

// A profile and a program have gradients of any type. A built-in model's are float32.
void AddGradientBytes(const Trial& trial, const v1::RankResult& rank, v1::Run& run) {
  const Compression compression =
      ValueIn(kCompressionNames, run.compression()).value_or(Compression::kNone);
  if (trial.profile != nullptr) {
    run.set_gradient_bytes(GradientBytesOf(*trial.profile, Compression::kNone));
    run.set_compressed_gradient_bytes(GradientBytesOf(*trial.profile, compression));
    return;
  }
  run.set_gradient_bytes(RunsProgram(trial.job) ? rank.gradient_bytes()
                                                : int64_t{sizeof(float)} * rank.parameters());
  run.set_compressed_gradient_bytes(
      rank.has_compressed_gradient_bytes()
          ? rank.compressed_gradient_bytes()
          : WireBytes(run.gradient_bytes(), DataType::kFloat32, compression));
}

// Reports a compression that found nothing to round as not in force.
void CheckCompression(v1::Run& run) {
  if (run.compression().empty() || run.compression() == "none" || run.gradient_bytes() == 0 ||
      run.compressed_gradient_bytes() < run.gradient_bytes()) {
    return;
  }
  Warn("not_applied",
       absl::StrCat("compression to ", run.compression(),
                    " was not applied: the gradients already have 16 bits, and travel as they are"),
       run);
  run.set_compression("none");
}

double MeanWaitSeconds(const v1::RankResult& rank) {
  return Mean(Timed(rank.exposed_comm_seconds()));
}

// Compute that queued for longer than the worker's other threads ran has waited for other
// processes. Threads that ran for longer than it queued had a CPU of their own.
double PreemptedSeconds(const v1::RankResult& rank) {
  return std::min(rank.thread_times().main_queued_seconds(),
                  rank.thread_times().others_running_seconds());
}

void AddTimeToAccuracy(const Trial& trial, Measurement& measurement) {
  Rounds rounds;
  std::vector<double> steps;
  for (const Outcome& outcome : trial.outcomes) {
    if (!outcome.ranks[0].reached_target()) return;
    double slowest = 0;
    for (const v1::RankResult& rank : outcome.ranks) {
      slowest = std::max(
          slowest, std::accumulate(rank.step_seconds().begin(), rank.step_seconds().end(), 0.0));
    }
    rounds.push_back({slowest});
    steps.push_back(outcome.ranks[0].step_seconds_size());
  }
  measurement.run.set_seconds_to_accuracy(StepSeconds(rounds));
  measurement.run.set_steps_to_accuracy(Mean(steps));
  measurement.to_accuracy = std::move(rounds);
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

// The ranks of a machine share its cores out.
int FewestCores(const Outcome& outcome) {
  std::map<std::string_view, int> ranks;
  for (const v1::RankResult& rank : outcome.ranks) ++ranks[rank.machine()];
  int fewest = std::numeric_limits<int>::max();
  for (const v1::RankResult& rank : outcome.ranks) {
    fewest = std::min(fewest, rank.host_cores() / ranks[rank.machine()]);
  }
  return fewest;
}

void AddSizeFigures(const Trial& trial, int size, v1::Run& run) {
  std::vector<double> seconds;
  for (const Outcome& outcome : trial.outcomes) {
    AddPushPulls(outcome, size, seconds);
    for (const v1::RankResult& rank : outcome.ranks) {
      const v1::SizeResult& result = rank.sizes(size);
      run.set_wrong_elements(run.wrong_elements() + result.wrong_elements());
      AddTraffic(result.bytes_sent(), result.wire_bytes(), result.cpu(), run);
      run.set_algorithm(result.algorithm());
      run.set_cpu_seconds(std::max(run.cpu_seconds(), result.cpu_seconds()));
    }
  }
  run.set_seconds(Median(std::move(seconds)));
  if (!trial.predicted) run.set_worker_cores(FewestCores(trial.outcomes[0]));
  if (run.seconds() > 0) {
    const double bandwidth = run.bytes() / run.seconds();
    run.set_algorithm_bytes_per_second(bandwidth);
    run.set_bus_bytes_per_second(bandwidth * 2 * (run.workers() - 1) / run.workers());
  }
  AddBound(trial, WireBytes(run.bytes(), DataType::kFloat32, CompressionOf(trial.job)), run);
  AddWarnings(trial, size, run);
  if (run.wrong_elements() > 0) {
    Fail(absl::StrCat(run.wrong_elements(), " elements came back wrong"), run);
  }
}

}  // namespace

std::span<const double> Timed(const google::protobuf::RepeatedField<double>& series) {
  return std::span(series.data(), series.size()).subspan(WarmUpSteps(series.size()));
}

double Throughput(const v1::Run& run) {
  return run.samples_per_second() > 0 ? run.samples_per_second()
                                      : run.steps_per_second() * run.workers();
}

std::string AsText(std::string_view error) {
  return utf8_range::IsStructurallyValid(error) ? std::string(error) : absl::CHexEscape(error);
}

absl::Status CheckOutcome(const v1::Assignment& assignment, const Outcome& outcome) {
  const v1::Job& job = assignment.job();
  const auto is_whole = [&](const v1::RankResult& rank) {
    if (assignment.task() != v1::Assignment::TASK_BENCH)
      return !rank.step_seconds().empty() || (assignment.task() == v1::Assignment::TASK_TRAIN &&
                                              rank.resumed_steps() == job.steps());
    const auto timings = &v1::SizeResult::seconds_size;
    return rank.sizes_size() == job.sizes_size() &&
           std::ranges::equal(rank.sizes(), outcome.ranks[0].sizes(), {}, timings, timings);
  };
  if (std::ssize(outcome.ranks) == job.workers() && std::ranges::all_of(outcome.ranks, is_whole)) {
    return absl::OkStatus();
  }
  if (RunsProgram(job)) {
    return absl::FailedPreconditionError(
        "the program ended without a step to time; use gradsync.torch, or call end_step() after "
        "each");
  }
  return absl::InternalError("the job ended without a whole result from every worker");
}

v1::Run DescribeRun(const Trial& trial) {
  const v1::Job& job = trial.job;
  v1::Run run;
  run.set_id(trial.id);
  run.set_status(trial.outcomes.empty() ? "planned" : "ok");
  if (!trial.failure.ok()) Fail(trial.failure.message(), run);
  run.set_source(trial.predicted ? "predicted" : job.profile().empty() ? "measured" : "replayed");
  run.set_link(job.link());
  run.set_shrink(ShrinkOf(job));
  run.set_transport(job.transport());
  run.set_tcp_repeat_of(trial.tcp_repeat_of);
  AddWires(trial.outcomes, run);
  run.set_mode(job.mode());
  run.set_workers(job.workers());
  run.set_servers(DedicatedServers(job));
  run.set_colocated(job.servers() == "colocated");
  run.set_algorithm(job.algorithm());
  run.set_overlap(job.overlap());
  run.set_device(job.device());
  run.set_compression(job.compression());
  run.set_staleness(job.staleness());
  if (job.has_pipeline()) run.set_pipeline(job.pipeline());
  run.set_repeats(trial.outcomes.size());
  *run.mutable_config() = job;
  ClearOutputs(*run.mutable_config());
  for (const absl::Status& failure : trial.restarts) {
    Warn("restarted", absl::StrCat("it was restarted after ", failure.message()), run);
  }
  if (RunsProgram(job) && !trial.outcomes.empty())
    AddChoicesOfProgram(job, trial.outcomes[0].ranks[0], run);
  for (const Outcome& outcome : trial.outcomes) {
    run.set_worker_hosts(outcome.worker_hosts);
    run.set_hosts(outcome.hosts);
    if (outcome.ranks[0].has_partition()) *run.mutable_partition() = outcome.ranks[0].partition();
    run.set_gpu(outcome.ranks[0].gpu());
    run.set_precision(outcome.ranks[0].precision());
    if (const std::string& chosen = outcome.ranks[0].algorithm();
        job.algorithm() == "auto" && !chosen.empty()) {
      run.set_algorithm(chosen);
    }
    for (const v1::RankResult& rank : outcome.ranks) {
      run.set_worker_peak_rss_bytes(std::max(run.worker_peak_rss_bytes(), rank.peak_rss_bytes()));
      AddNotices(rank, run);
    }
    for (int64_t bytes : outcome.server_peak_rss_bytes) {
      run.set_server_peak_rss_bytes(std::max(run.server_peak_rss_bytes(), bytes));
    }
  }
  return run;
}

Measurement MeasureSteps(const Trial& trial) {
  v1::Run run = DescribeRun(trial);
  if (run.status() != "ok") return {std::move(run)};
  Rounds rounds;
  std::vector<double> exposed_seconds;
  std::vector<double> least_wait_shares;
  std::vector<double> preempted_seconds;
  for (const Outcome& outcome : trial.outcomes) {
    // One rank's steps, because each step's maximum over the ranks would count a wait twice.
    const auto slowest = std::ranges::max_element(
        outcome.ranks, {}, [](const v1::RankResult& r) { return Mean(Timed(r.step_seconds())); });
    const std::span<const double> steps = Timed(slowest->step_seconds());
    rounds.emplace_back(steps.begin(), steps.end());
    const auto least_waiting = std::ranges::min_element(outcome.ranks, {}, MeanWaitSeconds);
    least_wait_shares.push_back(std::min(1.0, MeanWaitSeconds(*least_waiting) / Mean(steps)));
    preempted_seconds.push_back(PreemptedSeconds(*least_waiting));
    for (const v1::RankResult& rank : outcome.ranks) {
      exposed_seconds.push_back(MeanWaitSeconds(rank));
      AddTraffic(rank.bytes_sent_per_step() + rank.boundary_bytes_per_step(),
                 rank.wire_bytes_per_step(), rank.cpu(), run);
      if (IsGraph(trial.job)) AddGraphTraffic(rank, run);
      run.set_late_seconds(std::max(run.late_seconds(), rank.late_seconds()));
      if (rank.has_step_seconds_on_unlimited_links())
        run.set_step_seconds_on_unlimited_links(rank.step_seconds_on_unlimited_links());
      run.set_parameters(rank.parameters());
      AddGradientBytes(trial, rank, run);
    }
  }
  run.set_step_seconds(StepSeconds(rounds));
  run.set_steps_per_second(1 / run.step_seconds());
  run.set_samples_per_second(GlobalBatchOf(trial.job) / run.step_seconds());
  run.set_exposed_comm_seconds(std::min(Mean(exposed_seconds), run.step_seconds()));
  run.set_compute_seconds(run.step_seconds() - run.exposed_comm_seconds());
  CheckCompression(run);
  AddBound(trial, run.compressed_gradient_bytes(), run);
  AddWarnings(trial, /*size=*/-1, run);
  run.set_bottleneck(ExplainBottleneck(run));
  Measurement measurement{std::move(run), std::move(rounds)};
  const double step_seconds = measurement.run.step_seconds();
  measurement.least_wait_seconds = Mean(least_wait_shares) * step_seconds;
  measurement.slowest_compute_seconds = step_seconds - measurement.least_wait_seconds;
  measurement.preempted_seconds = Mean(preempted_seconds);
  AddTimeToAccuracy(trial, measurement);
  return measurement;
}

void AddTraining(const Outcome& outcome, v1::Run& run) {
  const v1::RankResult& first = outcome.ranks[0];
  *run.mutable_losses() = first.losses();
  run.set_resumed_steps(first.resumed_steps());
  run.set_loss_scale(first.loss_scale());
  run.set_skipped_steps(first.skipped_steps());
  if (first.has_test_accuracy()) run.set_test_accuracy(first.test_accuracy());
  if (first.has_validation_accuracy()) {
    run.set_validation_accuracy(first.validation_accuracy());
    run.set_best_step(first.best_step());
  }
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
  const int64_t samples_alone = GlobalBatchOf(baseline.run.config());
  const double seconds_alone = StepSeconds(std::span(baseline.rounds).first(pairs));
  run.set_baseline_samples_per_second(samples_alone / seconds_alone);
  // 1 in weak scaling, where each worker has the baseline's batch; 1/workers in strong scaling.
  const double share =
      samples_alone > 0 ? 1.0 * GlobalBatchOf(run.config()) / run.workers() / samples_alone : 1;
  const Ratio efficiency = Speedup(measurement.rounds, baseline.rounds).Times(share);
  if (!run.link().empty()) {
    const double ideal_seconds = share * seconds_alone;
    run.set_efficiency_bound(ideal_seconds / std::max(ideal_seconds, run.bound_seconds()));
  }
  run.set_efficiency(efficiency.value);
  run.set_efficiency_low(efficiency.low);
  run.set_efficiency_high(efficiency.high);
  run.set_efficiency_per_machine(efficiency.value * run.worker_hosts() / run.hosts());
  AddEfficiencyWarnings(baseline.run, run);
  run.set_bottleneck(ExplainBottleneck(run));
}

v1::Run MeasureTraining(const Trial& trial) {
  // It resumed after its last step and only evaluated, or it is a program that marks no steps.
  const auto has_no_step = [](const v1::RankResult& rank) { return rank.step_seconds().empty(); };
  if (!trial.outcomes.empty() && std::ranges::any_of(trial.outcomes[0].ranks, has_no_step))
    return DescribeRun(trial);
  Measurement measurement = MeasureSteps(trial);
  if (measurement.run.status() != "ok") return measurement.run;
  const v1::Job& job = trial.job;
  const int batch_size = static_cast<int>(
      job.has_global_batch_size() || IsGraph(job) ? GlobalBatchOf(job) : SamplesPerStep(job));
  const auto& alone = trial.outcomes[0].ranks[0].baseline_step_seconds();
  std::vector<double> steps(alone.begin(), alone.end());
  // A given figure has no error of its own.
  if (job.has_baseline()) steps.assign(measurement.rounds[0].size(), batch_size / job.baseline());
  if (steps.empty()) return measurement.run;
  Measurement baseline{.rounds = {steps}};
  baseline.run.set_status("ok");
  baseline.run.mutable_config()->set_workers(1);
  baseline.run.mutable_config()->set_batch_size(batch_size);
  AddEfficiency(baseline, measurement);
  return measurement.run;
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
