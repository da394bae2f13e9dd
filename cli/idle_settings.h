#ifndef GRADSYNC_CLI_IDLE_SETTINGS_H_
#define GRADSYNC_CLI_IDLE_SETTINGS_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "cli/flags.h"
#include "cli/make_request.h"

namespace gradsync {

// A setting is idle if it would do nothing beside the others, as --momentum beside Adam.

// Takes every idle setting out of `settings`, or puts its default back. Fails with InvalidArgument
// if somebody asked for one, but `settings` are mended even then. Nobody asked for a default, for a
// value that gradsync recorded, or for a file's setting that is idle only because a flag has
// replaced another of the file's. `request` is made of `settings`. `as_filed` is the request in
// which the file overrides the command line instead.
absl::Status DropIdleSettings(const Request& request, const Request& as_filed,
                              const Settings& defaults, Settings& settings);

// Returns why `command` cannot do what another command's flag asks for. Returns nothing if the
// flag is merely of no use to it, or if `value` asks for nothing.
std::optional<std::string> WhyCommandCannotTake(const CommandInfo& command, std::string_view flag,
                                                std::string_view value = "");

}  // namespace gradsync

#endif  // GRADSYNC_CLI_IDLE_SETTINGS_H_
