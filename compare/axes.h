#ifndef GRADSYNC_COMPARE_AXES_H_
#define GRADSYNC_COMPARE_AXES_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace gradsync {

// The choices that a sweep multiplies, and the names that they give its runs.

// Fails for more combinations than anyone means to run.
absl::Status CheckSweepSize(const v1::Sweep& sweep);

// One job, without a sweep, for each combination that differs from the others.
std::vector<v1::Job> ExpandSweep(const v1::Job& job);

// Names a configuration by its choices, leaving out the default ones: "ps-8w-2s".
std::string RunId(const v1::Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_AXES_H_
