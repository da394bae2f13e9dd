#ifndef GRADSYNC_CLUSTER_INTERNAL_COMMANDS_H_
#define GRADSYNC_CLUSTER_INTERNAL_COMMANDS_H_

#include <span>
#include <string>

#include "worker/workload.h"

namespace gradsync {

// Runs `gradsync internal ARGUMENTS`, the far side of what a launcher starts, and returns its exit
// status. These commands are no part of the public surface.
int RunInternalCommand(std::span<const std::string> arguments,
                       const WorkloadFactory& make_workload);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_INTERNAL_COMMANDS_H_
