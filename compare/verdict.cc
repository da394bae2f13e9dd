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
#include "compare/units.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

constexpr double kTieRatio = 1.02;
// Close figures with an interval wider than this are noise, not a tie.
constexpr double kTieIntervalRatio = 1.05;

// Noise can leave a lead neither.
bool IsAhead(const Ratio& lead) { return lead.value > kTieRatio && lead.low > 1; }
bool IsNotAhead(const Ratio& lead) {
  return lead.value <= kTieRatio && lead.high <= kTieIntervalRatio;
}

using Group = std::vector<const Measurement*>;

// Runs that one verdict may compare.
bool AreRivals(const v1::Run& a, const v1::Run& b) {
  return a.workers() == b.workers() && a.link() == b.link();
}

const v1::Warning* FindDistortion(const v1::Run& run) {
  const auto found = std::ranges::find_if(run.warnings(), &v1::Warning::distorts);
  return found == run.warnings().end() ? nullptr : &*found;
}

// The best run of each mode.
struct Contest {
  const Measurement* leader;
  const Measurement* follower;  // Null unless both modes have a run.
  Ratio lead;                   // At least 1.
  // A distorted run of the follower's mode that, for all that its links forbid, could have led.
  const Measurement* wild_card = nullptr;
};

// A run reached its target at some time since its last look but one. Synchronous runs that took
// equally many steps did so at the same one.
Ratio WidenByLooks(Ratio lead, const v1::Run& leader, const v1::Run& follower) {
  if (!leader.has_steps_to_accuracy() ||
      (leader.steps_to_accuracy() == follower.steps_to_accuracy() && !IsStale(leader.config()) &&
       !IsStale(follower.config()))) {
    return lead;
  }
  const auto least_share = [](const v1::Run& run) {
    const double steps = run.steps_to_accuracy();
    return std::max(1.0, steps - static_cast<double>(run.config().eval_every() - 1)) / steps;
  };
  lead.low *= least_share(follower);
  lead.high /= least_share(leader);
  return lead;
}

// `cost` divides a run's throughput.
Contest HoldContest(const Group& group, double (*cost)(const v1::Run&)) {
  const auto score = [cost](const Measurement* m) {
    return std::pair(FindDistortion(m->run) == nullptr, Throughput(m->run) / cost(m->run));
  };
  const auto best = [&](std::string_view mode) {
    const Measurement* found = nullptr;
    for (const Measurement* m : group) {
      if (m->run.mode() != mode || m->run.status() != "ok") continue;
      if (found == nullptr || score(m) > score(found)) found = m;
    }
    return found;
  };
  const Measurement* ps = best("ps");
  const Measurement* allreduce = best("allreduce");
  if (ps == nullptr || allreduce == nullptr) return {ps != nullptr ? ps : allreduce, nullptr};
  const Ratio lead =
      Speedup(ps->rounds, allreduce->rounds).Times(cost(allreduce->run) / cost(ps->run));
  Contest contest =
      lead.value >= 1 ? Contest{ps, allreduce, lead} : Contest{allreduce, ps, lead.Inverse()};
  const v1::Run& leader = contest.leader->run;
  contest.lead = WidenByLooks(contest.lead, leader, contest.follower->run);
  for (const Measurement* m : group) {
    if (m->run.mode() != leader.mode() && FindDistortion(m->run) != nullptr &&
        m->run.bound_seconds() * cost(m->run) < kTieRatio * leader.step_seconds() * cost(leader)) {
      contest.wild_card = m;
    }
  }
  return contest;
}

struct Decision {
  std::string winner;
  std::string reason;
};

Decision Decide(const Contest& contest) {
  if (contest.leader == nullptr) return {"undecided", "no run finished"};
  const v1::Run& leader = contest.leader->run;
  if (contest.follower == nullptr) {
    return {"undecided", absl::StrCat("only ", leader.mode(), " has a result")};
  }
  const v1::Run& follower = contest.follower->run;
  for (const v1::Run* run : {&leader, &follower}) {
    if (const v1::Warning* distortion = FindDistortion(*run)) {
      return {"undecided",
              absl::StrCat("the figures are too distorted to tell: ", distortion->message())};
    }
  }
  const Ratio& lead = contest.lead;
  if (!lead.has_interval) {
    return {"undecided",
            leader.has_steps_to_accuracy()
                ? "one launch cannot tell the modes apart; raise --repeats"
                : "one timed step cannot tell the modes apart; raise --steps or --repeats"};
  }
  std::string gap = absl::StrFormat("%.1f%%", 100 * (lead.value - 1));
  if (leader.source() != "predicted") {
    absl::StrAppendFormat(&gap, " (95%% interval %+.1f%% to %+.1f%%)", 100 * (lead.low - 1),
                          100 * (lead.high - 1));
  }
  if (IsAhead(lead) && contest.wild_card != nullptr) {
    const v1::Run& run = contest.wild_card->run;
    return {
        "undecided",
        absl::StrCat(run.id(), " is too distorted to rule out: ", FindDistortion(run)->message())};
  }
  if (IsAhead(lead)) {
    return {leader.mode(),
            absl::StrCat(leader.id(), " is faster than ", follower.id(), " by ", gap)};
  }
  if (IsNotAhead(lead)) {
    return {"tie", absl::StrCat(leader.id(), " and ", follower.id(), " tie: they differ by ", gap)};
  }
  return {"undecided",
          absl::StrCat("the timings are too noisy to tell: ", leader.id(), " led ", follower.id(),
                       " by ", gap, "; more --repeats",
                       leader.has_steps_to_accuracy() ? " and a smaller --eval-every" : "",
                       " narrow that")};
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
    const Ratio lead = WidenByLooks(Speedup(allreduce.rounds, m->rounds), allreduce.run, m->run);
    const bool sound = FindDistortion(m->run) == nullptr && lead.has_interval;
    if (sound && IsNotAhead(lead)) counts.enough = &m->run;
    const bool links_forbid = m->run.bound_seconds() > kTieRatio * allreduce.run.step_seconds();
    if (counts.enough != nullptr || !(links_forbid || (sound && IsAhead(lead)))) break;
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
      return m->run.status() == "ok" && RunId(m->run.config()) == RunId(job);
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
      v1::Run& run = contenders.emplace_back(m->run, m->to_accuracy).run;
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
  const Contest speed = HoldContest(group, [](const v1::Run&) { return 1.0; });
  const Contest thrift = HoldContest(group, [](const v1::Run& run) { return 1.0 * run.hosts(); });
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
  ServerCounts counts = CountServers(group, speed);
  if (counts.enough != nullptr) verdict.set_fewest_servers(counts.enough->servers());
  // The bottleneck of the slower run is given once.
  if (speed.follower != nullptr && counts.too_few == &speed.follower->run) counts.too_few = nullptr;
  verdict.set_reason(absl::StrCat("With ", Plural(verdict.workers(), "worker"),
                                  verdict.link().empty() ? "" : " on ", verdict.link(), ", ",
                                  fastest.reason, ".", DescribeBottleneck(speed),
                                  DescribeServerCounts(counts)));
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
