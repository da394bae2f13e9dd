#ifndef GRADSYNC_CLI_CONFIG_FILE_H_
#define GRADSYNC_CLI_CONFIG_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cli/make_request.h"

namespace gradsync {

// Reads a YAML or JSON mapping of flag names to values. Keys without a value are passed over. The
// settings include those that only other commands take, and say if the file is a run's `config`.
// Errors are InvalidArgument, and name the file and the line.
absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::string& path,
                                                    const CommandInfo& command);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_CONFIG_FILE_H_
