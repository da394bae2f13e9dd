#ifndef GRADSYNC_RUNTIME_PROGRAM_JOB_H_
#define GRADSYNC_RUNTIME_PROGRAM_JOB_H_

#include <memory>

#include "absl/status/statusor.h"
#include "core/engine.h"
#include "gradsync/options.h"
#include "runtime/join.h"
#include "runtime/step_reporter.h"

namespace gradsync {

// Through this variable the gradsync command gives the user's program its Assignment, as a word.
inline constexpr char kAssignmentVariable[] = "GRADSYNC_ASSIGNMENT";

// The user's program as a worker.
struct ProgramJob {
  std::unique_ptr<Engine> store;
  Member* member = nullptr;  // Unless a tracker brought the ranks together. It is the store's.
  StepReporter* reporter = nullptr;  // If the gradsync command started it. It is the store's.
};

// KVStore::Create, with what the Python package needs beyond the public interface.
absl::StatusOr<ProgramJob> JoinAsProgram(const Options& options, JoinExtras extras);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_PROGRAM_JOB_H_
