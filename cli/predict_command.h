#ifndef GRADSYNC_CLI_PREDICT_COMMAND_H_
#define GRADSYNC_CLI_PREDICT_COMMAND_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cli/system.h"

namespace gradsync {

// The result of a `predict` request, or its plan under --dry-run. For a model or a program, it
// first records a profile on this machine.
absl::StatusOr<v1::Result> MakePrediction(const Request& request, const System& system);

// Makes that result, prints it and saves it.
absl::StatusOr<ExitStatus> RunPredictCommand(const Request& request, const System& system);

// The `predict` command for a job of another command; nothing if it cannot be predicted. A job
// without links gets the default cluster.
std::optional<std::string> PredictCommandFor(const Request& request);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_PREDICT_COMMAND_H_
