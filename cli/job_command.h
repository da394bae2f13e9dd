#ifndef GRADSYNC_CLI_JOB_COMMAND_H_
#define GRADSYNC_CLI_JOB_COMMAND_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/earlier_run.h"
#include "cli/flags.h"
#include "cli/system.h"
#include "compare/plan.h"

namespace gradsync {

// Lets a caller add to the result of a job that succeeded, and print that result its own way.
struct Epilogue {
  std::function<absl::Status(v1::Result&)> extend;       // Called before the result is saved.
  std::function<std::string(const v1::Result&)> format;  // Replaces the table, but not --json.
};

// Runs compare, train or bench, from the checks before the first launch to the printed result.
ExitStatus RunJobCommand(const Request& given, const System& system,
                         const std::optional<Epilogue>& epilogue = std::nullopt);

struct Prepared {
  Plan plan;
  std::unique_ptr<Launcher> launcher;
  std::optional<FinishedTraining> finished;
};

// Asks the hosts only if the job may use a GPU.
absl::StatusOr<int> GpuCapacityFor(const Request& request, const Launcher& launcher);

// The training samples of a built-in model's job. An install that has no such models refuses it.
absl::StatusOr<int64_t> CountModelSamples(const v1::Job& job, const System& system);

// The first part of that: every check that can be made before a worker starts.
absl::StatusOr<Prepared> Prepare(const Request& request, const System& system);

// Says all that RunJobCommand would of a failed job, for a rank that cannot wait for it to return.
void ReportFailedRank(const Request& request, const System& system,
                      const v1::Assignment& assignment, const absl::Status& failure);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_JOB_COMMAND_H_
