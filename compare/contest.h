#ifndef GRADSYNC_COMPARE_CONTEST_H_
#define GRADSYNC_COMPARE_CONTEST_H_

#include <string>
#include <vector>

#include "compare/figures.h"
#include "compare/statistics.h"
#include "proto/result.pb.h"

// Sets one mode's run against the other's, and decides whether the figures show a winner.

namespace gradsync {

// A lead up to this is a tie.
inline constexpr double kTieRatio = 1.02;

// Runs of one worker count and link.
using Group = std::vector<const Measurement*>;

// The best run of each mode.
struct Contest {
  const Measurement* leader = nullptr;    // Null if no run has finished.
  const Measurement* follower = nullptr;  // Null unless both modes have a run.
  Ratio lead;                             // At least 1.
  // A distorted run that might overturn the outcome. Against a lead, that is one of the follower's
  // mode whose links would let it draw level. Against a tie, it is any that was seen to be faster.
  const Measurement* wild_card = nullptr;
};

// Ranks the runs by throughput, or by throughput per host. The result points into `group`.
enum class Ranking { kBySpeed, kPerHost };
Contest HoldContest(const Group& group, Ranking ranking = Ranking::kBySpeed);

struct Decision {
  std::string winner;  // ps | allreduce | tie | undecided
  std::string reason;  // A clause.
};

Decision Decide(const Contest& contest);

// Whether a lead is less than half of another, where both count as factors.
bool IsUnderHalfOf(double lead, double whole_lead);

// Whether the follower's longer wait accounts for at least half of the leader's advantage in a
// step.
bool WaitingExplainsLead(const Contest& contest);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_CONTEST_H_
