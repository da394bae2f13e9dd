#ifndef GRADSYNC_CLI_CLIENT_COMMANDS_H_
#define GRADSYNC_CLI_CLIENT_COMMANDS_H_

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cli/system.h"

namespace gradsync {

// The service's two clients.

absl::StatusOr<ExitStatus> RunSubmitCommand(const Request& request, const System& system);

absl::StatusOr<ExitStatus> RunJobsCommand(const Request& request, const System& system);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_CLIENT_COMMANDS_H_
