#ifndef GRADSYNC_CLI_ARGUMENTS_H_
#define GRADSYNC_CLI_ARGUMENTS_H_

#include <span>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "job/request.h"

namespace gradsync {

// Either work to do, or the text that --help or --version asked for.
using CommandLine = std::variant<Request, std::string>;

// `arguments` follow the program's name. Reads the file of --config. Errors are InvalidArgument.
absl::StatusOr<CommandLine> ParseCommandLine(std::span<const std::string> arguments);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_ARGUMENTS_H_
