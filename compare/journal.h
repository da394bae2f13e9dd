#ifndef GRADSYNC_COMPARE_JOURNAL_H_
#define GRADSYNC_COMPARE_JOURNAL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compare/figures.h"
#include "compare/plan.h"
#include "proto/checkpoint.pb.h"

namespace gradsync {

// What the finished launches of a comparison reported, which is what it needs to be resumed.

std::string JournalPath(const std::string& folder);

void AddToJournal(const Trial& trial, const Outcome& outcome, v1::Launches& journal);

// Empty where there is none. InvalidArgument for one that is damaged, or has a configuration that
// the plan lacks: it would be lost.
absl::StatusOr<v1::Launches> ReadJournal(const std::string& folder, const Plan& plan);

// Of the launches that the plan's job at `index` has finished, in order.
std::vector<Outcome> FinishedOutcomes(const Plan& plan, int index);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_JOURNAL_H_
