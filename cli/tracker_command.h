#ifndef GRADSYNC_CLI_TRACKER_COMMAND_H_
#define GRADSYNC_CLI_TRACKER_COMMAND_H_

#include "absl/status/status.h"
#include "cli/flags.h"
#include "cli/system.h"

namespace gradsync {

// Runs the spanning-tree tracker until a stop signal.
absl::Status RunTrackerCommand(const Request& request, const System& system);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_TRACKER_COMMAND_H_
