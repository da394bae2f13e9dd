#ifndef GRADSYNC_RUNTIME_OPTION_CHECKS_H_
#define GRADSYNC_RUNTIME_OPTION_CHECKS_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradsync/options.h"
#include "runtime/rank_placement.h"

namespace gradsync {

// What joining through a coordinator and joining through a tracker have in common.

absl::Status CheckOptions(const Options& options);

// Returns the detected placement, unless the options give another rank or number of workers.
absl::StatusOr<RankPlacement> Overridden(const RankPlacement& detected, const Options& options);

// The settings that must be equal on every rank, as text for ControlPlane::Agree.
std::vector<std::string> ClaimsOf(const Options& options, int workers);

// Returns a function that chooses the GPU. It loads the driver, so call it only once a key is in
// CUDA memory.
std::function<int()> GpuChoiceOf(const Options& options, const RankPlacement& placement);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_OPTION_CHECKS_H_
