#ifndef GRADSYNC_CLI_SERVER_COMMAND_H_
#define GRADSYNC_CLI_SERVER_COMMAND_H_

#include "absl/status/status.h"
#include "cli/flags.h"
#include "cli/system.h"

namespace gradsync {

// Runs one dedicated shard until its job ends.
absl::Status RunServerCommand(const Request& request, const System& system);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_SERVER_COMMAND_H_
