#ifndef GRADSYNC_COMPARE_WARNINGS_H_
#define GRADSYNC_COMPARE_WARNINGS_H_

#include <string_view>

#include "compare/trial.h"
#include "job/job.h"
#include "proto/result.pb.h"

namespace gradsync {

// The codes that verdicts and diagnoses look for.
inline constexpr char kStragglerCode[] = "straggler";
inline constexpr char kSlowLinkCode[] = "slow_link";
inline constexpr char kNothingSentCode[] = "nothing_sent";
inline constexpr char kImpossibleEfficiencyCode[] = "impossible_efficiency";

// Returns null if the run has no warning with that code.
const v1::Warning* FindWarning(const v1::Run& run, std::string_view code);

// Returns a warning that keeps the run from deciding a verdict, or null if it has none.
const v1::Warning* FindDistortion(const v1::Run& run);

void AddWarning(std::string_view code, std::string_view message, v1::Run& run,
                bool distorts = false);

// Applies every warning rule to a run that has its figures. `size` is an index into a bench's
// sizes, and is -1 for a run of steps.
void AddRunWarnings(const Trial& trial, int size, v1::Run& run);

// Adds the warnings of a run whose efficiency has been measured against `baseline`.
void AddEfficiencyWarnings(const v1::Run& baseline, const Job& job, v1::Run& run);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_WARNINGS_H_
