#include "compare/warnings.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "compare/bounds.h"
#include "compare/plan.h"
#include "compare/slow_link.h"
#include "compare/units.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

using Message = std::optional<std::string>;

// One launch of a run.
struct Evidence {
  const v1::Job& job;
  const Outcome& outcome;
  int size;
  const v1::Run& run;

  bool is_bench() const { return size >= 0; }
  bool computes() const { return !is_bench() && job.profile().empty(); }
  double seconds() const { return is_bench() ? run.seconds() : run.step_seconds(); }
  // A run this near to what its links allow cannot have been slowed by the machine.
  bool at_bound() const { return run.bound_seconds() > 0.98 * seconds(); }
  std::string remedy() const {
    if (computes()) return "use a slower --link, or replay a --profile";
    return job.link().empty() ? "use --link, with which --shrink lightens the work"
                              : absl::StrFormat("try --shrink %d", 2 * ShrinkOf(job));
  }
};

Message Oversubscription(const Evidence& e) {
  // The lab's hosts are meant to share cores, unless they have to compute on them.
  if (!e.computes() && !(e.job.link().empty() && e.job.profile().empty())) return std::nullopt;

  std::map<std::string_view, int> machine_threads;
  for (const v1::RankResult& rank : e.outcome.ranks)
    machine_threads[rank.machine()] += e.job.threads();
  for (const v1::RankResult& rank : e.outcome.ranks) {
    // A server on a host of its own, such as a container, stands for a machine. So it may not take
    // its time from the workers.
    const int servers = std::ranges::count(e.outcome.lone_server_machines, rank.machine());
    if (const int threads = machine_threads[rank.machine()];
        threads + servers > rank.host_cores()) {
      return absl::StrFormat("%d compute threads%s shared %s on %s", threads,
                             servers > 0 ? " and " + Plural(servers, "server") : "",
                             Plural(rank.host_cores(), "core"),
                             !e.job.link().empty() ? "this machine"
                             : e.outcome.hosts > 1 ? absl::StrCat("the machine of ", rank.host())
                                                   : rank.host());
    }
  }
  return std::nullopt;
}

Message SharedGpu(const Evidence& e) {
  std::set<std::pair<std::string_view, std::string_view>> taken;
  for (const v1::RankResult& rank : e.outcome.ranks) {
    if (rank.gpu().empty() || taken.emplace(rank.machine(), rank.gpu()).second) continue;
    return absl::StrCat("workers shared the ", rank.gpu(), " of ", rank.host());
  }
  return std::nullopt;
}

// The others wait for it, so all have the same step. It shows in the part that is not waiting.
Message SlowRank(const Evidence& e) {
  constexpr int kFewestSteps = 10;
  const std::vector<v1::RankResult>& ranks = e.outcome.ranks;
  if (ranks.size() < 2 || ranks[0].step_seconds_size() < kFewestSteps || Oversubscription(e))
    return std::nullopt;
  std::vector<double> compute(ranks.size());
  std::ranges::transform(ranks, compute.begin(), [](const v1::RankResult& rank) {
    return Mean(Timed(rank.step_seconds())) - Mean(Timed(rank.exposed_comm_seconds()));
  });
  const auto slowest = std::ranges::max_element(compute);
  const v1::RankResult& rank = ranks[slowest - compute.begin()];
  const double seconds = *slowest;
  compute.erase(slowest);
  const double usual = Median(std::move(compute));
  if (seconds - usual < 0.2 * e.seconds()) return std::nullopt;
  return absl::StrFormat(
      "worker %d on %s computes for %s a step and the others for %s, so they wait for it",
      rank.rank(), rank.host(), FormatSeconds(seconds), FormatSeconds(usual));
}

// A rack's uplink is meant to be slow.
Message SlowLink(const Evidence& e) {
  return e.job.has_hosts_per_rack() ? std::nullopt : FindSlowLink(e.outcome.ranks);
}

Message Saturation(const Evidence& e) {
  const v1::RankResult& first = e.outcome.ranks[0];
  const v1::CpuLoad& cpu = e.is_bench() ? first.sizes(e.size).cpu() : first.cpu();
  // Traffic comes in bursts shorter than a sample, so threads queue well before the mean is full.
  if (e.at_bound() || (cpu.saturated_share() < 0.2 && cpu.mean() < 0.7)) return std::nullopt;
  // Real compute is meant to fill its cores. It is the links that must be light beside it.
  if (e.computes() && LabCarries(e.job, ShrinkOf(e.job), first.host_cores())) return std::nullopt;
  return absl::StrFormat(
      "this machine's CPUs were %.0f%% busy, and saturated for %.0f%% of the run, so they set the "
      "figure; %s",
      100 * cpu.mean(), 100 * cpu.saturated_share(), e.remedy());
}

Message Lateness(const Evidence& e) {
  if (e.at_bound() || e.run.late_seconds() <= 0.01 * e.seconds()) return std::nullopt;
  return absl::StrFormat("the replay's sleeps ended %s late, so this machine set the figure; %s",
                         FormatSeconds(e.run.late_seconds()), e.remedy());
}

Message Burst(const Evidence& e) {
  if (e.run.busiest_link_bytes() == 0) return std::nullopt;
  const double burst_seconds = BurstSeconds(e.job);
  if (e.seconds() >= 10 * burst_seconds) return std::nullopt;
  return absl::StrFormat(
      "a lab link lets %s of traffic pass at once and has no latency, so times under %s say "
      "little about a real one",
      FormatSeconds(burst_seconds), FormatSeconds(10 * burst_seconds));
}

Message BeyondBound(const Evidence& e) {
  if (e.seconds() >= 0.97 * e.run.bound_seconds() || Burst(e)) return std::nullopt;
  return absl::StrFormat("it took less than the %s that its links need; raise --steps",
                         FormatSeconds(e.run.bound_seconds()));
}

// All ranks' interface bytes over their payload. Nothing where small messages would swamp that, or
// where some of the payload stays within a host.
std::optional<double> WireOverPayload(const Evidence& e) {
  double wire = 0;
  double payload = 0;
  for (const v1::RankResult& rank : e.outcome.ranks) {
    wire += e.is_bench() ? rank.sizes(e.size).wire_bytes() : rank.wire_bytes_per_step();
    payload += e.is_bench() ? rank.sizes(e.size).bytes_sent() : rank.bytes_sent_per_step();
    payload += rank.boundary_bytes_per_step() + rank.untimed_bytes_per_step();
  }
  if (e.job.link().empty() || e.job.workers_per_host() > 1 || payload < e.job.workers() * 256e3)
    return std::nullopt;
  return wire / payload;
}

Message Bypass(const Evidence& e) {
  const double ratio = WireOverPayload(e).value_or(1);
  if (ratio >= 0.99) return std::nullopt;
  return absl::StrFormat("the links carried only %.0f%% of the payload", 100 * ratio);
}

Message Overhead(const Evidence& e) {
  const double ratio = WireOverPayload(e).value_or(1);
  if (ratio <= 1.15) return std::nullopt;
  return absl::StrFormat("the links carried %.0f%% more than the payload%s", 100 * (ratio - 1),
                         ShrinkOf(e.job) > 1 ? "; a smaller --shrink has fewer headers" : "");
}

// Otherwise the transfers would hide behind an evaluation, for which the clock stands still.
Message DrainedPipeline(const Evidence& e) {
  constexpr int64_t kRareEnough = 20;
  const int64_t period = e.job.eval_every();
  if (!IsPipelined(e.job) || e.job.workers() == 1 || period == 0 || period >= kRareEnough)
    return std::nullopt;
  return "the pipeline is drained before each evaluation, at the steps' expense; --eval-every 0 "
         "gives its full speed";
}

struct WarningRule {
  std::string_view code;
  bool distorts;
  Message (*check)(const Evidence&);
};

constexpr auto kWarningRules = std::to_array<WarningRule>({
    {"oversubscribed", true, Oversubscription},

    {"shared_gpu", true, SharedGpu},
    {"straggler", false, SlowRank},
    {"slow_link", false, SlowLink},
    {"pipeline_drained", false, DrainedPipeline},
    {"cpu_saturated", true, Saturation},
    {"late_sleeps", true, Lateness},
    {"too_brief", true, Burst},
    {"beyond_bound", true, BeyondBound},
    {"links_bypassed", true, Bypass},
    {"link_overhead", true, Overhead},
});

}  // namespace

void AddWarnings(const Trial& trial, int size, v1::Run& run) {
  if (trial.predicted) return;
  for (const WarningRule& rule : kWarningRules) {
    for (const Outcome& outcome : trial.outcomes) {
      const Message message = rule.check({trial.job, outcome, size, run});
      if (!message.has_value()) continue;
      v1::Warning& warning = *run.add_warnings();
      warning.set_code(rule.code);
      warning.set_message(*message);
      warning.set_distorts(rule.distorts);
      break;
    }
  }
}

}  // namespace gradsync
