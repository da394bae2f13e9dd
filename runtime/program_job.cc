#include "runtime/program_job.h"

#include <cstdlib>
#include <iostream>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "runtime/placement.h"
#include "runtime/tracker_join.h"
#include "runtime/word.h"

namespace gradsync {
namespace {

// The command says how the ranks meet and sum, or it could not compare. The rest is the program's.
Options Directed(const Options& own, const v1::Job& job) {
  Options options = OptionsOf(job);
  options.gpu = own.gpu;
  options.deterministic |= own.deterministic;
  options.chunk_bytes = own.chunk_bytes;
  options.window_bytes = own.window_bytes;
  options.server_optimizer = own.server_optimizer;
  return options;
}

absl::StatusOr<ProgramJob> JoinLauncher(const Options& options, JoinExtras extras,
                                        std::string_view word) {
  v1::Assignment assignment;
  if (!FromWord(word, assignment)) {
    return absl::InvalidArgumentError(
        absl::StrCat(kAssignmentVariable, " is for gradsync's own use; unset it"));
  }
  ASSIGN_OR_RETURN(const Placement placement, PlacementWith(extras));
  if (placement.workers != assignment.job().workers()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "this process is one of %d ranks, but the gradsync command started %d. The command starts "
        "every rank itself, so give it the script without torchrun or a spawn of its own",
        placement.workers, assignment.job().workers()));
  }
  extras.may_spin = MaySpin(assignment.job());
  if (!extras.choose_gpu && !options.gpu) {
    extras.choose_gpu = [job = assignment.job(), rank = placement.rank] {
      return GpuOf(job, rank).value_or(0);
    };
  }
  ASSIGN_OR_RETURN(Joined joined, JoinJob(Directed(options, assignment.job()), std::move(extras)));
  auto reporter = std::make_unique<StepReporter>(std::move(assignment), joined);
  ProgramJob job{std::move(joined.store), joined.member.get(), reporter.get()};
  job.store->Observe(std::move(reporter));
  return job;
}

}  // namespace

absl::StatusOr<ProgramJob> JoinAsProgram(const Options& options, JoinExtras extras) {
  if (const char* word = std::getenv(kAssignmentVariable))
    return JoinLauncher(options, std::move(extras), word);
  if (!options.tracker.empty()) {
    ASSIGN_OR_RETURN(auto store, JoinThroughTracker(options, std::move(extras.choose_gpu)));
    return ProgramJob{std::move(store)};
  }
  ASSIGN_OR_RETURN(const Placement placement, PlacementWith(extras));
  ASSIGN_OR_RETURN(Joined joined, JoinJob(options, std::move(extras)));
  if (!joined.warning.empty() && placement.local_rank.value_or(0) == 0) {
    std::cerr << absl::StrCat("gradsync: warning: ", joined.warning, "\n");
  }
  return ProgramJob{std::move(joined.store), joined.member.get()};
}

absl::StatusOr<std::unique_ptr<KVStore>> KVStore::Create(const Options& options) {
  ASSIGN_OR_RETURN(ProgramJob job, JoinAsProgram(options, {}));
  return std::move(job.store);
}

}  // namespace gradsync
