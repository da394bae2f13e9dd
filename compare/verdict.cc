#include "compare/verdict.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "compare/axes.h"
#include "compare/bottleneck.h"
#include "compare/contest.h"
#include "compare/units.h"
#include "compare/warnings.h"
#include "compare/wires.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

// Runs that one verdict may compare.
bool AreRivals(const v1::Run& a, const v1::Run& b) {
  return a.workers() == b.workers() && a.link() == b.link();
}

// The PS runs with dedicated servers that can be set against allreduce's best, split by whether
// they match it: the one that does with the fewest servers, and the one with the most below that.
// The search ends at a run that is too noisy or distorted to place.
struct ServerCounts {
  const v1::Run* enough = nullptr;
  const v1::Run* too_few = nullptr;
};

ServerCounts CountServers(const Group& group, const Contest& speed) {
  if (speed.follower == nullptr) return {};
  const Measurement& allreduce =
      *(speed.leader->run.mode() == "ps" ? speed.follower : speed.leader);
  if (FindDistortion(allreduce.run) != nullptr) return {};
  Group dedicated = group;
  std::erase_if(dedicated, [](const Measurement* m) {
    return m->run.status() != "ok" || m->run.servers() == 0;
  });
  std::ranges::stable_sort(dedicated, {}, [](const Measurement* m) {
    return std::pair(m->run.servers(), m->run.step_seconds());
  });
  ServerCounts counts;
  for (const Measurement* m : dedicated) {
    const std::string winner = Decide(HoldContest({m, &allreduce})).winner;
    if (winner == "ps" || winner == "tie") counts.enough = &m->run;
    const bool links_forbid = m->run.bound_seconds() > kTieRatio * allreduce.run.step_seconds();
    if (counts.enough != nullptr || !(links_forbid || winner == "allreduce")) break;
    if (!counts.too_few || counts.too_few->servers() < m->run.servers()) counts.too_few = &m->run;
  }
  return counts;
}

std::string DescribeServerCounts(const ServerCounts& counts) {
  std::string text;
  if (counts.enough != nullptr) {
    text = absl::StrCat(" The fewest dedicated servers that match allreduce, of those tried: ",
                        counts.enough->servers(), ".");
  }
  if (counts.too_few != nullptr) {
    absl::StrAppend(&text, " With ", Plural(counts.too_few->servers(), "server"),
                    ", ps falls short; ", counts.too_few->bottleneck(), ".");
  }
  return text;
}

// Of the slower of the two runs, since that is what decided the contest.
std::string DescribeBottleneck(const Contest& speed) {
  const Measurement* slower = speed.follower != nullptr ? speed.follower : speed.leader;
  if (slower == nullptr || slower->run.bottleneck().empty()) return "";
  return absl::StrCat(" For ", slower->run.id(), ", ", slower->run.bottleneck(), ".");
}

// Where the two fastest runs used different wires, this holds a second contest among the runs over
// TCP, and adds its outcome to the verdict.
void JudgeWires(const Group& group, const Contest& speed, v1::Verdict& verdict) {
  const v1::Run& leader = speed.leader->run;
  const v1::Run& follower = speed.follower->run;
  if (!UseDifferentWires(leader, follower)) return;
  std::string& reason = *verdict.mutable_reason();
  absl::StrAppend(&reason, " The wires differ: ", leader.id(), " ran over ", DescribeWire(leader),
                  ", and ", follower.id(), " over ", DescribeWire(follower), ".");
  Group over_tcp = group;
  std::erase_if(over_tcp, [](const Measurement* m) { return m->run.wire() != kTcpWire; });
  const Contest fair = HoldContest(over_tcp);
  if (fair.follower == nullptr) {
    reason += " So this compares the wires as well as the modes; ";
    reason += leader.transport() == "tcp" && follower.transport() == "tcp"
                  ? "unset the OMPI_MCA_ or NCCL_ variables that override --transport tcp."
                  : "--transport tcp gives both modes one wire.";
    return;
  }
  const Decision decision = Decide(fair);
  verdict.set_fastest_on_same_wire(decision.winner);
  verdict.set_margin_on_same_wire(fair.lead.value - 1);
  std::string_view lead_in = " The wire did not decide this: with";
  if (WireMadeTheDifference(verdict)) {
    lead_in = decision.winner == verdict.fastest() ? " The wire made most of the difference: with"
                                                   : " The wire made the difference: with";
  } else if (decision.winner == "undecided" || verdict.fastest() == "undecided") {
    lead_in = " With";
  }
  absl::StrAppend(&reason, lead_in, " both over TCP, ", decision.reason, ".");
}

// No run goes without TLS when the user has asked for it, so its cost is not measured.
std::string DescribeEncryption(const Contest& speed, const v1::Verdict& verdict) {
  if (speed.leader->run.tls() == speed.follower->run.tls()) return "";
  const v1::Run& encrypted = (speed.leader->run.tls() ? speed.leader : speed.follower)->run;
  return absl::StrCat(" Only ", encrypted.id(), " paid for TLS",
                      verdict.fastest() == encrypted.mode()
                          ? "."
                          : ", which may have made the difference; compare without it to tell.");
}

// Decide has found this much compute to be within what communication took from it.
std::string DescribeLeadInCompute(const Contest& speed, const v1::Verdict& verdict) {
  const v1::Run& leader = speed.leader->run;
  if (verdict.fastest() != leader.mode() || leader.source() != "measured" ||
      leader.config().has_target_accuracy() || speed.leader->rounds.size() < 2 ||
      WaitingExplainsLead(speed)) {
    return "";
  }
  return " Most of the lead lies in compute and recurred over the rounds, because communication "
         "shared its CPUs.";
}

std::optional<std::string> PerMachineRemark(const Group& group, const v1::Verdict& verdict) {
  if (verdict.cheapest() == verdict.fastest() || verdict.cheapest() == "undecided") {
    return std::nullopt;
  }
  if (verdict.cheapest() == "tie") return "Per machine, the modes tie.";
  const bool to_accuracy = group[0]->run.config().has_target_accuracy();
  return absl::StrCat("Per machine, ", verdict.cheapest(),
                      to_accuracy ? " learns faster." : " trains more samples.");
}

std::optional<std::string> LoopbackRemark(const Group& group, const v1::Verdict& /*verdict*/) {
  // A run that failed at once has no hosts.
  const auto hosts = [](const Measurement* m) { return m->run.hosts(); };
  if (hosts(std::ranges::max(group, {}, hosts)) != 1 || !group[0]->run.link().empty()) {
    return std::nullopt;
  }
  return "This was measured over loopback, which tells nothing about a network.";
}

std::optional<std::string> AccuracyRemark(const Group& group, const v1::Verdict& /*verdict*/) {
  const v1::Job& job = group[0]->run.config();
  if (!job.has_target_accuracy()) return std::nullopt;
  Group ranked = group;
  std::erase_if(ranked, [](const Measurement* m) { return m->run.status() != "ok"; });
  if (ranked.empty()) return std::nullopt;
  std::ranges::stable_sort(ranked, {}, [](const Measurement* m) {
    return std::pair(m->to_accuracy.empty(), m->run.seconds_to_accuracy());
  });
  std::vector<std::string> times;
  for (const Measurement* m : ranked) {
    times.push_back(absl::StrCat(m->run.id(), " ",
                                 m->to_accuracy.empty()
                                     ? "not within " + Plural(job.steps(), "step")
                                     : FormatSeconds(m->run.seconds_to_accuracy())));
  }
  return absl::StrFormat("Runs are ranked by their time to %g%% accuracy: %s.",
                         100 * job.target_accuracy(), absl::StrJoin(times, "; "));
}

std::optional<std::string> StalenessRemark(const Group& group, const v1::Verdict& /*verdict*/) {
  const auto is_stale = [](const Measurement* m) { return IsStale(m->run.config()); };
  if (group[0]->run.config().has_target_accuracy() || std::ranges::none_of(group, is_stale))
    return std::nullopt;
  return "Stale runs may learn less from a step, so are not ranked by speed; --target-accuracy "
         "ranks them by time to accuracy.";
}

std::optional<std::string> PipelineRemark(const Group& group, const v1::Verdict& /*verdict*/) {
  std::vector<std::string> sentences;
  for (const Measurement* pipelined : group) {
    v1::Job job = pipelined->run.config();
    if (!IsPipelined(job) || pipelined->run.status() != "ok" || job.workers() == 1) continue;
    job.clear_pipeline();
    const auto exact = std::ranges::find_if(group, [&](const Measurement* m) {
      return m->run.status() == "ok" && RunId(m->run.config()) == RunId(job) &&
             m->run.transport() == job.transport();
    });
    if (exact == group.end() || FindDistortion(pipelined->run) || FindDistortion((*exact)->run))
      continue;
    std::string& text = sentences.emplace_back(
        absl::StrFormat("Pipelined, %s runs at %.2f times its speed", (*exact)->run.id(),
                        Speedup(pipelined->rounds, (*exact)->rounds).value));
    if (pipelined->run.has_test_accuracy()) {
      absl::StrAppendFormat(&text, ", and reaches %.1f%% accuracy against %.1f%%",
                            100 * pipelined->run.test_accuracy(),
                            100 * (*exact)->run.test_accuracy());
    }
    text += ".";
  }
  return sentences.empty() ? std::nullopt : std::optional(absl::StrJoin(sentences, " "));
}

// The loser waits for its CPUs, and its links would have let it draw level.
std::optional<std::string> CpuRemark(const Group& group, const v1::Verdict& verdict) {
  const v1::Run* winner = nullptr;
  const v1::Run* loser = nullptr;
  for (const Measurement* m : group) {
    if (std::ranges::count(verdict.runs(), m->run.id()) == 0) continue;
    (m->run.mode() == verdict.fastest() ? winner : loser) = &m->run;
  }
  if (winner == nullptr || loser == nullptr || !IsCpuBound(*loser) ||
      loser->bound_seconds() > kTieRatio * winner->step_seconds()) {
    return std::nullopt;
  }
  return "CPU costs decide this verdict, not the links, so check them with --cores and "
         "--calibrate.";
}

// Each may add a sentence to a verdict's reason.
constexpr std::array kRemarks = {AccuracyRemark,   StalenessRemark, PipelineRemark,
                                 PerMachineRemark, LoopbackRemark,  CpuRemark};

// The runs that may be set against each other. Given a target, each is recast as one of a single
// step, which takes as long as reaching the target did.
std::vector<Measurement> ContendersIn(const Group& group) {
  std::vector<Measurement> contenders;
  for (const Measurement* m : group) {
    if (!m->run.config().has_target_accuracy()) {
      if (!IsStale(m->run.config())) contenders.push_back(*m);
    } else if (!m->to_accuracy.empty()) {
      Measurement& contender = contenders.emplace_back(*m);
      contender.rounds = m->to_accuracy;
      v1::Run& run = contender.run;
      run.set_step_seconds(run.seconds_to_accuracy());
      run.set_samples_per_second(1 / run.seconds_to_accuracy());
      run.set_bound_seconds(run.bound_seconds() * run.steps_to_accuracy());
    }
  }
  return contenders;
}

v1::Verdict JudgeGroup(const Group& all) {
  const std::vector<Measurement> contenders = ContendersIn(all);
  Group group;
  for (const Measurement& m : contenders) group.push_back(&m);
  const Contest speed = HoldContest(group);
  const Contest thrift = HoldContest(group, Ranking::kPerHost);
  Decision fastest = Decide(speed);
  if (speed.follower == nullptr && group.size() < all.size()) {
    fastest.reason = "the two modes do not both have a run that can be ranked";
  }

  v1::Verdict verdict;
  verdict.set_workers(all[0]->run.workers());
  for (const Measurement* m : group) {
    if (m == speed.leader || m == speed.follower) verdict.add_runs(m->run.id());
  }
  verdict.set_fastest(fastest.winner);
  verdict.set_cheapest(Decide(thrift).winner);
  if (speed.follower != nullptr) {
    verdict.set_margin(speed.lead.value - 1);
    verdict.set_margin_low(speed.lead.low - 1);
    verdict.set_margin_high(speed.lead.high - 1);
  }
  verdict.set_link(all[0]->run.link());
  verdict.set_source(all[0]->run.source());
  ServerCounts counts = CountServers(group, speed);
  if (counts.enough != nullptr) verdict.set_fewest_servers(counts.enough->servers());
  // The bottleneck of the slower run is given once.
  if (speed.follower != nullptr && counts.too_few == &speed.follower->run) counts.too_few = nullptr;
  verdict.set_reason(absl::StrCat("With ", Plural(verdict.workers(), "worker"),
                                  verdict.link().empty() ? "" : " on ", verdict.link(), ", ",
                                  fastest.reason, "."));
  if (speed.follower != nullptr) {
    absl::StrAppend(verdict.mutable_reason(), DescribeLeadInCompute(speed, verdict));
    JudgeWires(group, speed, verdict);
    absl::StrAppend(verdict.mutable_reason(), DescribeEncryption(speed, verdict));
  }
  absl::StrAppend(verdict.mutable_reason(), DescribeBottleneck(speed),
                  DescribeServerCounts(counts));
  for (const auto& remark : kRemarks) {
    if (const std::optional<std::string> sentence = remark(all, verdict)) {
      absl::StrAppend(verdict.mutable_reason(), " ", *sentence);
    }
  }
  return verdict;
}

}  // namespace

std::vector<v1::Verdict> Judge(std::span<const Measurement> measurements) {
  std::vector<Group> groups;
  for (const Measurement& m : measurements) {
    auto group =
        std::ranges::find_if(groups, [&](const Group& g) { return AreRivals(g[0]->run, m.run); });
    if (group == groups.end()) group = groups.emplace(groups.end());
    group->push_back(&m);
  }
  std::vector<v1::Verdict> verdicts(groups.size());
  std::ranges::transform(groups, verdicts.begin(), JudgeGroup);
  return verdicts;
}

}  // namespace gradsync
