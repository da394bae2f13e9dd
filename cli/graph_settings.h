#ifndef GRADSYNC_CLI_GRAPH_SETTINGS_H_
#define GRADSYNC_CLI_GRAPH_SETTINGS_H_

#include <map>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "cli/flags.h"
#include "cli/make_request.h"

namespace gradsync {

// What a graph model changes about a command's flags.

// Leaves only the settings that have a meaning for the model, whether it is a graph's or not, and
// gives a graph's its own defaults. `given` are those of the command line.
absl::Status FitToModel(const CommandInfo& command, std::span<const Setting> given,
                        std::map<std::string_view, Setting>& settings);

absl::Status CheckGraphJob(const v1::Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_GRAPH_SETTINGS_H_
