#ifndef GRADSYNC_CLI_OWN_RANK_H_
#define GRADSYNC_CLI_OWN_RANK_H_

#include <functional>
#include <memory>

#include "cluster/launcher.h"
#include "runtime/placement.h"
#include "worker/workload.h"

namespace gradsync {

using LastWords = std::function<void(const v1::Assignment&, const absl::Status& failure)>;

// The launcher of a process that something else started as one rank: it starts nothing, and runs
// that rank here, once. Only rank 0 gets progress and an outcome. If the job fails while it runs,
// it calls `last_words` and ends the process, as compute cannot be interrupted.
std::unique_ptr<Launcher> MakeOwnRankLauncher(const Placement& placement,
                                              WorkloadFactory make_workload, LastWords last_words);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_OWN_RANK_H_
