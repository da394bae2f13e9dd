#include "predict/assumptions.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/rate.h"
#include "base/units.h"
#include "compare/bottleneck.h"
#include "job/job.h"
#include "job/profile.h"

namespace gradsync::predict {
namespace {

// Predictions have been compared with measurements up to these limits: see docs/predict.md. A job
// that exceeds one kFar times gets a warning.
constexpr int kCheckedWorkers = 8;
constexpr double kCheckedBitsPerSecond = 10e9;
constexpr double kCheckedLatencySeconds = 5e-3;
constexpr int kFar = 4;

// A calibration that misses its own bench by more does not describe those hosts.
constexpr double kMostFitError = 0.3;

double LatencyOf(const Job& job) {
  return absl::ToDoubleSeconds(ClusterOf(job).latency.value_or(absl::ZeroDuration()));
}

std::string DescribeCompute(const Job& job, const v1::Profile& profile) {
  return absl::StrFormat(
      "Every worker computes for %s a step, as %s has it, and never waits for data.",
      FormatSeconds(ComputeSeconds(profile)),
      TraitsOf(job.workload).computes ? "a profile just recorded on this machine" : "the profile");
}

std::string DescribeLinks(const Job& job, const Calibration& calibration) {
  return absl::StrFormat(
      "Links carry TCP payload at %.1f%% of their rate, with %s. Switches never block or drop%s.",
      100 * calibration.costs.payload_share(),
      LatencyOf(job) > 0 ? FormatSeconds(LatencyOf(job)) + " of latency each way" : "no latency",
      ModelsLab(job) ? ", and links have the lab's burst" : "");
}

std::string DescribeCpu(const Job& job, const Calibration& calibration) {
  const bool fitted = std::ranges::count(calibration.modes, ModeOf(job)) > 0;
  const Hardware hardware = HardwareOf(job, calibration.costs);
  return absl::StrFormat(
      "Each end of %s spends %.2g ns of CPU on a byte and %s on a message (%s), on %s.",
      ModeOf(job) == Mode::kPs ? "gRPC" : "our allreduce",
      hardware.cpu.seconds_per_byte() * 1e9 / ShrinkOf(job.placement),
      FormatSeconds(hardware.cpu.seconds_per_message()), fitted ? "calibrated" : "the defaults",
      hardware.compute_lost > 0 ? "the cores that compute"
      : ModeOf(job) == Mode::kPs
          ? absl::StrCat("a core for each stream, and ", hardware.worker_cores, " at most")
          : "one thread");
}

bool UsesNccl(const Job& job) {
  return job.device == Device::kCuda && ModeOf(job) == Mode::kAllreduce &&
         (AlgorithmOf(job) == Algorithm::kAuto || AlgorithmOf(job) == Algorithm::kNccl);
}

}  // namespace

std::vector<std::string> AssumptionsOf(const Plan& plan, const Calibration& calibration) {
  std::vector<std::string> all;
  const auto add = [&](std::string sentence) {
    if (std::ranges::count(all, sentence) == 0) all.push_back(std::move(sentence));
  };
  const Job& job = plan.jobs.back();
  const SimulatedCluster& cluster = ClusterOf(job);
  if (plan.profile.has_value()) add(DescribeCompute(job, *plan.profile));
  if (plan.profile.has_value() && job.device == Device::kCuda && plan.profile->device() == "cpu" &&
      !StepTimeOf(job.workload)) {
    add("GPUs compute as slowly as the CPU that was profiled; --step-time gives them their own "
        "pace.");
  }
  if (job.jitter.value_or(0) > 0) {
    add(absl::StrFormat("The jitter is that of seed %d over %s; more --steps average it better.",
                        job.seed, Plural(job.steps.value_or(0), "step")));
  }
  add(DescribeLinks(job, calibration));
  if (cluster.network.workers_per_host > 1 && cluster.host_link) {
    add(absl::StrCat("Within a host, each worker sends and receives at ",
                     FormatRate(*cluster.host_link), "."));
  }
  add(job.device == Device::kCuda
          ? absl::StrCat("Gradients lie on GPUs. All but NCCL copy them over PCIe at ",
                         FormatRate(cluster.pcie.value()), ".")
          : "Gradients lie in the hosts' memory, as without --device cuda.");
  for (const Job& each : std::span(plan.jobs).subspan(plan.baselines)) {
    if (!UsesNccl(each)) add(DescribeCpu(each, calibration));
  }
  if (calibration.link) {
    add(absl::StrFormat(
        "The calibration found links of %s, and misses its bench by %.0f%% on average.",
        FormatRate(*calibration.link), 100 * calibration.mean_error));
  }
  if (cluster.worker_price) {
    add(absl::StrFormat("An hour costs %g for a worker and %g for a server, whatever the link.",
                        *cluster.worker_price, cluster.server_price.value_or(0)));
  }
  return all;
}

std::vector<v1::Notice> WarningsAbout(const Job& job, const SimulatedStep& simulated,
                                      const Calibration& calibration) {
  std::vector<v1::Notice> notices;
  if (simulated.bytes_sent == 0) return notices;
  const auto add = [&](std::string_view code, std::string_view message) {
    notices.emplace_back().set_code(code);
    notices.back().set_message(message);
  };
  if (simulated.busiest_cpu_seconds > simulated.busiest_link_seconds &&
      simulated.exposed_comm_seconds > 0.03 * simulated.step_seconds &&
      simulated.busiest_cpu_seconds > simulated.exposed_comm_seconds / 2) {
    add(kCpuBoundCode, "the CPU cost of communicating is the limit, rather than the link");
  }
  if (simulated.algorithm == "mpi" || simulated.algorithm == "nccl") {
    const bool nccl = simulated.algorithm == "nccl";
    add("approximated",
        absl::StrFormat("%s is not simulated, but taken as a ring at %.0f%% of the slowest link",
                        nccl ? "NCCL" : "MPI", 100 * (nccl ? kNcclEfficiency : kMpiEfficiency)));
  }
  const double checked_rate =
      std::max(kCheckedBitsPerSecond, calibration.link.value_or(Rate{}).bits_per_second);
  std::vector<std::string> beyond;
  if (job.workers > kFar * kCheckedWorkers)
    beyond.push_back(absl::StrCat("more than ", kCheckedWorkers, " workers"));
  if (ClusterOf(job).network.link.bits_per_second > kFar * checked_rate)
    beyond.push_back(absl::StrCat("links faster than ", FormatRate({checked_rate})));
  if (LatencyOf(job) > kFar * kCheckedLatencySeconds)
    beyond.push_back(absl::StrCat("latency above ", FormatSeconds(kCheckedLatencySeconds)));
  if (job.device == Device::kCuda) beyond.emplace_back("GPUs");
  for (const std::string& what : beyond) {
    add("extrapolated", absl::StrCat("no prediction has been checked against a run with ", what));
  }
  if (calibration.mean_error > kMostFitError) {
    add("poor_fit", "the calibration fits its own bench badly; run that again on idle hosts");
  }
  return notices;
}

}  // namespace gradsync::predict
