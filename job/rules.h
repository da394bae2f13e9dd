#ifndef GRADSYNC_JOB_RULES_H_
#define GRADSYNC_JOB_RULES_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "job/make_request.h"
#include "job/request.h"
#include "job/values.h"

namespace gradsync {

// The rules between settings. A setting is idle if the other settings leave it without effect, as
// Adam does --momentum.

// Removes every idle setting from `settings`, or puts its default back. Fails with InvalidArgument
// if the user asked for one, but changes `settings` even then. The user did not ask for a default,
// for a value that gradsync recorded, or for a file's setting that is idle only because a flag has
// replaced another of the file's. `draft` is made of `settings`. `if_file_won` is the draft in
// which the file overrides the command line instead.
absl::Status DropIdleSettings(const Draft& draft, const Draft& if_file_won,
                              std::span<const std::string_view> on_command_line,
                              const GivenFlags& defaults, GivenFlags& settings);

// Fails with InvalidArgument if settings contradict each other, or one lacks another that it needs.
absl::Status CheckCombinations(const Draft& job, const CommandInfo& command);

// Returns why `command` cannot do what another command's flag asks for. Returns nothing if the
// flag is merely of no use to it, or if `values` ask for nothing.
std::optional<std::string> WhyCommandCannotTake(const CommandInfo& command, std::string_view flag,
                                                const ValueList& values = {});

}  // namespace gradsync

#endif  // GRADSYNC_JOB_RULES_H_
