#ifndef GRADSYNC_CLI_RUN_INPUTS_H_
#define GRADSYNC_CLI_RUN_INPUTS_H_

#include "absl/status/statusor.h"
#include "proto/checkpoint.pb.h"
#include "proto/job.pb.h"
#include "proto/result.pb.h"

namespace gradsync {

// Reads what a resolved job names by path, and returns the fingerprints of the contents.
absl::StatusOr<v1::Inputs> InputsOf(const v1::Job& job);

// Removes from `inputs` the program's files that have changed since `inputs` was read. After a
// launch, those are the program's outputs, such as a log.
void ForgetProgramOutputs(const v1::Job& job, v1::Inputs& inputs);

v1::Machine ThisMachine(const v1::Environment& environment);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_RUN_INPUTS_H_
