#ifndef GRADSYNC_COMPARE_RUN_INPUTS_H_
#define GRADSYNC_COMPARE_RUN_INPUTS_H_

#include "absl/status/statusor.h"
#include "job/job.h"
#include "proto/checkpoint.pb.h"
#include "proto/result.pb.h"

// The facts, beside its settings, by which job/same_run.h tells one run from another.

namespace gradsync {

// Reads what a job names by path, and returns the fingerprints of the contents.
absl::StatusOr<v1::Inputs> InputsOf(const Job& job);

// Removes from `inputs` the program's files that have changed since `inputs` was read. After a
// launch, those are the program's outputs, such as a log.
void ForgetProgramOutputs(const Job& job, v1::Inputs& inputs);

// The processor that a result's environment names.
v1::Machine ProcessorOf(const v1::Environment& environment);

// Adds this machine's name and boot id to that.
v1::Machine IdentifyThisMachine(const v1::Environment& environment);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_RUN_INPUTS_H_
