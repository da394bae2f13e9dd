#ifndef GRADSYNC_COMPARE_WARNINGS_H_
#define GRADSYNC_COMPARE_WARNINGS_H_

#include "compare/figures.h"
#include "proto/result.pb.h"

namespace gradsync {

// Adds the warnings of a run that has its figures. `size` counts a bench's sizes, and is -1 for a
// run of steps.
void AddWarnings(const Trial& trial, int size, v1::Run& run);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_WARNINGS_H_
