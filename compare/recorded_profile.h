#ifndef GRADSYNC_COMPARE_RECORDED_PROFILE_H_
#define GRADSYNC_COMPARE_RECORDED_PROFILE_H_

#include "absl/status/statusor.h"
#include "job/job.h"
#include "proto/profile.pb.h"
#include "proto/report.pb.h"
#include "proto/result.pb.h"

namespace gradsync {

// The profile of a job that one worker ran, from its trace or as the user's program recorded it:
// each layer's mean times, warm-up left out.
absl::StatusOr<v1::Profile> RecordedProfile(const Job& job, const v1::RankResult& rank,
                                            const v1::Environment& environment);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_RECORDED_PROFILE_H_
