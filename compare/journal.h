#ifndef GRADSYNC_COMPARE_JOURNAL_H_
#define GRADSYNC_COMPARE_JOURNAL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compare/trial.h"
#include "job/plan.h"
#include "proto/checkpoint.pb.h"

namespace gradsync {

// A comparison's journal holds what its finished launches reported, so that it can be resumed.

std::string JournalPath(const std::string& folder);

void AddToJournal(const Trial& trial, const Outcome& outcome, v1::Launches& journal);

// Returns the journal that the plan goes on with, which has no launches if the folder has none.
// `inputs` and `machine` are the plan's. InvalidArgument for a journal that is damaged, belongs
// to another run, or has a configuration that the plan lacks and so would lose.
absl::StatusOr<v1::Launches> OpenJournal(const std::string& folder, const Plan& plan,
                                         const v1::Inputs& inputs, const v1::Machine& machine);

// Refuses to resume the comparison that `path` records if there is any difference.
absl::Status CheckNoDifference(const std::string& path,
                               const std::vector<std::string>& differences);

// Returns, for each of the plan's jobs, the outcomes that its journal holds, in order.
std::vector<std::vector<Outcome>> FinishedOutcomes(const Plan& plan);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_JOURNAL_H_
