#ifndef GRADSYNC_COMPARE_WARNINGS_H_
#define GRADSYNC_COMPARE_WARNINGS_H_

#include <string_view>

#include "compare/figures.h"
#include "proto/result.pb.h"

namespace gradsync {

// The codes that verdicts and diagnoses look for.
inline constexpr char kStragglerCode[] = "straggler";
inline constexpr char kSlowLinkCode[] = "slow_link";
inline constexpr char kNothingSentCode[] = "nothing_sent";
inline constexpr char kImpossibleEfficiencyCode[] = "impossible_efficiency";

// Returns null if the run has no warning with that code.
const v1::Warning* FindWarning(const v1::Run& run, std::string_view code);

// Returns null if the run is sound.
const v1::Warning* FindDistortion(const v1::Run& run);

// Adds the warnings of a run that has its figures. `size` counts a bench's sizes, and is -1 for a
// run of steps.
void AddWarnings(const Trial& trial, int size, v1::Run& run);

// Adds the warnings of a run whose efficiency has been measured against `baseline`.
void AddEfficiencyWarnings(const v1::Run& baseline, v1::Run& run);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_WARNINGS_H_
