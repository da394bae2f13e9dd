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
  std::string origin;               // "--lr" or "job.yaml:3: lr"; empty for a default.
  std::filesystem::path base;       // What a relative path starts from.
  // It comes from a job that gradsync wrote, which has values that nobody chose.
  bool is_recorded = false;
};

// By the name of the flag.
using Settings = std::map<std::string_view, Setting>;

// `given` overrides `from_file`, which overrides the defaults. `from_file` may have the flags of
// other commands. Errors are InvalidArgument.
absl::StatusOr<Request> MakeRequest(const CommandInfo& command, std::span<const Setting> given,
                                    std::span<const Setting> from_file);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_MAKE_REQUEST_H_
