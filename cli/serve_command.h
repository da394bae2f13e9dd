#ifndef GRADSYNC_CLI_SERVE_COMMAND_H_
#define GRADSYNC_CLI_SERVE_COMMAND_H_

#include "absl/status/status.h"
#include "cli/flags.h"
#include "cli/system.h"

namespace gradsync {

// Runs the comparison service until a stop signal.
absl::Status RunServeCommand(const Request& request, const System& system);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_SERVE_COMMAND_H_
