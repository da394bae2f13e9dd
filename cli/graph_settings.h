#ifndef GRADSYNC_CLI_GRAPH_SETTINGS_H_
#define GRADSYNC_CLI_GRAPH_SETTINGS_H_

#include "absl/status/status.h"
#include "cli/flags.h"
#include "cli/make_request.h"

namespace gradsync {

// What a graph model changes about a command's flags.

// Replaces the usual defaults with a graph's, if the settings name that model.
void SetGraphDefaults(Settings& settings);

absl::Status CheckGraphJob(const v1::Job& job, const CommandInfo& command);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_GRAPH_SETTINGS_H_
