#ifndef GRADSYNC_CLI_MAKE_REQUEST_H_
#define GRADSYNC_CLI_MAKE_REQUEST_H_

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags.h"

namespace gradsync {

bool TakesList(const Flag& flag, const CommandInfo& command);

// A flag as it was given, on the command line or in a file.
struct Setting {
  const Flag* flag;
  std::vector<std::string> values;  // Each may be a comma list.
  std::string origin;               // For messages: "--lr", or "job.yaml:3: lr".
  std::filesystem::path base;       // What a relative path starts from.
};

// By the name of the flag.
using Settings = std::map<std::string_view, Setting>;

// `given` overrides `from_file`, which overrides the defaults. Errors are InvalidArgument.
absl::StatusOr<Request> MakeRequest(const CommandInfo& command, std::span<const Setting> given,
                                    std::span<const Setting> from_file);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_MAKE_REQUEST_H_
