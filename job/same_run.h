#ifndef GRADSYNC_JOB_SAME_RUN_H_
#define GRADSYNC_JOB_SAME_RUN_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "job/job.h"
#include "proto/checkpoint.pb.h"

namespace gradsync {

// The rule for whether a job is the same run as an earlier one, so that it may resume from what
// that run stored. Jobs must be resolved. A difference is a phrase that can follow "a run of", such
// as "--seed 3, not 4".

// What the job takes over from the earlier run. Each allows fewer changes than the one before.
// A setting's row in job/settings.cc says which of these it tells apart.
enum class Reuse {
  kCheckpoint,       // The job takes further steps from a checkpoint.
  kFinalCheckpoint,  // The job has no step left, so the checkpoint's weights are its result.
  kBaselineTimings,  // Like kTimings, but a baseline sends nothing, so its link and shrink may
                     // differ.
  kTimings,          // The job reports the earlier run's figures as its own.
};

// Compares the flags. Paths are left to DifferentInputs.
std::vector<std::string> DifferentSettings(const Job& earlier, const Job& now, Reuse reuse);

// Compares the data, the profile, the hosts and the program's files by content.
std::vector<std::string> DifferentInputs(const Job& earlier, const v1::Inputs& earlier_inputs,
                                         const Job& now, const v1::Inputs& inputs, Reuse reuse);

// Compares the machines that timings were taken on. Without a host's name on both sides, it
// compares only their processors.
std::vector<std::string> DifferentMachine(const v1::Machine& earlier, const v1::Machine& now);

// Joins differences into one phrase that can follow "a run of".
std::string JoinDifferences(const std::vector<std::string>& differences);

// FailedPrecondition, naming the differences, unless the job may go on from the checkpoint.
absl::Status CheckSameTraining(const v1::Checkpoint& saved, const Job& job,
                               const v1::Inputs& inputs);

}  // namespace gradsync

#endif  // GRADSYNC_JOB_SAME_RUN_H_
