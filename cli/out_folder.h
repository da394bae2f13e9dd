#ifndef GRADSYNC_CLI_OUT_FOLDER_H_
#define GRADSYNC_CLI_OUT_FOLDER_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "compare/plan.h"
#include "proto/result.pb.h"

namespace gradsync {

// Fails, with InvalidArgument, if the request's --out or --trace cannot be written or holds an
// earlier run that it does not resume. Changes nothing.
absl::Status CheckOutputs(const Request& request);

// For a request with --resume: checks that the plan can go on from what --out holds, and gives the
// plan a comparison's finished launches. Gives the result of a `train` that has nothing left to do.
absl::StatusOr<std::optional<v1::Result>> TakeUpEarlierRun(const Request& request, Plan& plan);

// Copies the result of a `train` that had finished, before the one that resumes it replaces that.
absl::Status KeepFinishedTraining(const std::string& folder);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_OUT_FOLDER_H_
