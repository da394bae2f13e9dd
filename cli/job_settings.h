#ifndef GRADSYNC_CLI_JOB_SETTINGS_H_
#define GRADSYNC_CLI_JOB_SETTINGS_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "proto/job.pb.h"

namespace gradsync {

// The way back from a job to flags.

// A shell command that runs the request's job: its flags that are not at their defaults, apart from
// those that say where output goes.
std::string CommandLineOf(const Request& request);

// The request that `command` would make of those of the job's fields that it has flags for.
absl::StatusOr<Request> Recast(v1::Job job, Command command);

// Checks a job that came over the network as `submit` would check its flags, and fills in the
// defaults of `compare`. Relative paths start from `base`. Errors are InvalidArgument.
absl::StatusOr<Request> CompareRequestFor(const v1::Job& job, const std::filesystem::path& base);

// Likewise for a job that the service has admitted before, whose idle settings are passed over.
absl::StatusOr<Request> StoredRequestFor(const v1::Job& job, const std::filesystem::path& base);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_JOB_SETTINGS_H_
