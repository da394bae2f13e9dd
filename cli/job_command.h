#ifndef GRADSYNC_CLI_JOB_COMMAND_H_
#define GRADSYNC_CLI_JOB_COMMAND_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cluster/launcher.h"
#include "proto/result.pb.h"
#include "runtime/placement.h"

namespace gradsync {

enum ExitStatus { kExitDone = 0, kExitFailed = 1, kExitUsage = 2, kExitStopped = 75 };

// All that a command takes from the world outside it.
struct System {
  std::ostream& out;
  std::ostream& err;
  int terminal_columns = 0;  // Of `err`; 0 if it is not a terminal.
  v1::Environment environment;
  int64_t memory_bytes = 0;
  std::optional<Placement> placement;  // Set where this process is one rank of the job.
  std::function<absl::StatusOr<std::unique_ptr<Launcher>>(const v1::Job&)> make_launcher;
  // Checks the job's data too.
  std::function<absl::StatusOr<int64_t>(const v1::Job&)> count_training_samples;
};

// Runs compare, train or bench, from the checks before the first launch to the printed result.
ExitStatus RunJobCommand(const Request& request, const System& system);

// Says all that RunJobCommand would of a failed job, for a rank that cannot wait for it to return.
void ReportFailedRank(const Request& request, const System& system,
                      const v1::Assignment& assignment, const absl::Status& failure);

// Prints an error as the program's one message, and gives the exit status that its code calls for.
ExitStatus Complain(const absl::Status& error, std::ostream& err);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_JOB_COMMAND_H_
