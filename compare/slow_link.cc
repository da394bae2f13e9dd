#include "compare/slow_link.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/units.h"
#include "compare/statistics.h"

namespace gradsync {
namespace {

// With fewer bytes than this, a connection's rate shows only acknowledgements and TCP's slow start.
constexpr int64_t kFewestBytes = 1 << 20;
constexpr double kSlowerBy = 3;
// Linux may delay one acknowledgement by this long, and the connection counts as busy meanwhile.
constexpr double kLongestAckDelaySeconds = 0.2;

// What one worker sent to another host.
struct Flow {
  std::string from;
  std::string to;
  double bytes;
  double busy_seconds;  // How long the connection had anything to send.
  double run_seconds;

  double BytesPerSecond() const { return bytes / busy_seconds; }
  bool Touches(const std::string& host) const { return from == host || to == host; }
};

std::vector<Flow> FlowsOf(std::span<const v1::RankResult> ranks) {
  std::map<std::string, std::string> host_by_address;
  for (const v1::RankResult& rank : ranks) {
    for (const std::string& address : rank.addresses()) host_by_address[address] = rank.host();
  }
  std::vector<Flow> flows;
  for (const v1::RankResult& rank : ranks) {
    const double seconds =
        std::accumulate(rank.step_seconds().begin(), rank.step_seconds().end(), 0.0);
    const auto& links = rank.links();
    const auto busiest = std::ranges::max_element(links, {}, &v1::LinkUse::bytes);
    for (const v1::LinkUse& link : links) {
      // Credit flows against the data, in small messages.
      if (link.bytes() < std::max(kFewestBytes, busiest->bytes() / 10)) continue;
      // A dedicated server's host goes by its address.
      const std::string& to =
          host_by_address.try_emplace(link.address(), link.address()).first->second;
      if (to == rank.host()) continue;
      // The kernel counts in ticks, so a fast link may seem never to have been busy.
      const double busy_seconds = std::max(link.busy_seconds(), 0.01);
      flows.push_back({rank.host(), to, static_cast<double>(link.bytes()), busy_seconds, seconds});
    }
  }
  return flows;
}

// Returns the part of a flow's busy time that only its link can explain. A connection also stays
// busy while the threads that should read from it queue for a CPU.
double SecondsDueToLink(const Flow& flow, std::span<const v1::RankResult> ranks) {
  double queued_seconds = 0;
  for (const v1::RankResult& rank : ranks) {
    if (!flow.Touches(rank.host())) continue;
    queued_seconds = std::max(
        queued_seconds, rank.thread_times().others_queued_seconds() * rank.step_seconds_size());
  }
  return flow.busy_seconds - queued_seconds - kLongestAckDelaySeconds;
}

}  // namespace

std::optional<std::string> FindSlowLink(std::span<const v1::RankResult> ranks) {
  const std::vector<Flow> flows = FlowsOf(ranks);
  if (flows.empty()) return std::nullopt;
  const Flow& slowest = *std::ranges::min_element(flows, {}, &Flow::BytesPerSecond);
  if (SecondsDueToLink(slowest, ranks) < 0.25 * slowest.run_seconds) return std::nullopt;

  std::vector<Flow> slow;
  for (const Flow& flow : flows) {
    if (flow.BytesPerSecond() < kSlowerBy * slowest.BytesPerSecond()) slow.push_back(flow);
  }
  const auto explains_all = [&](const std::string& host) {
    return std::ranges::all_of(slow, [&](const Flow& flow) { return flow.Touches(host); });
  };
  const bool sender = explains_all(slowest.from);
  const bool receiver = explains_all(slowest.to);
  if (!sender && !receiver) return std::nullopt;

  std::vector<double> others;
  for (const Flow& flow : flows) {
    const bool suspect =
        (!sender || flow.Touches(slowest.from)) && (!receiver || flow.Touches(slowest.to));
    if (!suspect) others.push_back(flow.BytesPerSecond());
  }
  if (others.empty()) return std::nullopt;
  const std::string link = sender && receiver
                               ? absl::StrCat("between ", slowest.from, " and ", slowest.to)
                               : absl::StrCat("of ", sender ? slowest.from : slowest.to);
  return absl::StrCat("the link ", link, " is slow: a connection over it carried ",
                      FormatBytes(slowest.BytesPerSecond()), "/s while it was busy, and others ",
                      FormatBytes(Median(std::move(others))), "/s");
}

}  // namespace gradsync
