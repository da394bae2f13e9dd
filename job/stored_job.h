#ifndef GRADSYNC_JOB_STORED_JOB_H_
#define GRADSYNC_JOB_STORED_JOB_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "job/job.h"
#include "job/sweep.h"
#include "proto/job.pb.h"
#include "proto/result.pb.h"

namespace gradsync {

struct SettingValues;

// The one boundary between a Job and v1::Job, its form in results, in checkpoints and on the wire.

// Format 1 is flat, so a job also gets the defaults of settings that its workload does not have.
v1::Job ToProto(const Job& job);
v1::Job ToProto(const Sweep& sweep);
v1::Assignment ToProto(const Assignment& assignment);

// Reads a job that any release wrote. InvalidArgument names the field that is damaged.
absl::StatusOr<Job> FromProto(const v1::Job& stored);
absl::StatusOr<Assignment> FromProto(const v1::Assignment& assignment);

// Reads what EncodeAsArgument made of a stored job.
absl::StatusOr<Job> DecodeJob(std::string_view argument);

// The job of a run that this process made, or that was checked when its result was read. A damaged
// field is left unset.
Job JobOf(const v1::Run& run);

// The fields that are set in a stored job and in its sweep. Nothing has been parsed or checked.
SettingValues UncheckedValuesOf(const v1::Job& stored);

// What ToProto stores of a job.
SettingValues StoredValuesOf(const Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_JOB_STORED_JOB_H_
