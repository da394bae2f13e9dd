#ifndef GRADSYNC_CLI_SYSTEM_H_
#define GRADSYNC_CLI_SYSTEM_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string_view>

#include "absl/status/statusor.h"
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
  bool has_models = true;              // A wheel has none, since they need LibTorch.
  std::optional<Placement> placement;  // Set where this process is one rank of the job.
  std::function<absl::StatusOr<std::unique_ptr<Launcher>>(const v1::Job&)> make_launcher;
  // Checks the job's data too.
  std::function<absl::StatusOr<int64_t>(const v1::Job&)> count_training_samples;
};

// A line that is rewritten would run into the lines of the user's program.
inline int ProgressColumns(const v1::Job& job, const System& system) {
  return job.command().empty() ? system.terminal_columns : 0;
}

// Prints a line after the program's name. Thread-safe, as far as `err` is.
void Say(std::string_view message, std::ostream& err);

// Prints an error as the program's one message, and gives the exit status that its code calls for.
ExitStatus Complain(const absl::Status& error, std::ostream& err);

// Writes what a command was run for.
absl::Status Deliver(std::string_view text, std::ostream& out);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_SYSTEM_H_
