#ifndef GRADSYNC_COMPARE_RECORDED_PROFILE_H_
#define GRADSYNC_COMPARE_RECORDED_PROFILE_H_

#include "proto/job.pb.h"
#include "proto/profile.pb.h"
#include "proto/report.pb.h"
#include "proto/result.pb.h"

namespace gradsync {

// The profile of a job that one worker ran with a trace: each layer's mean times, warm-up left out.
v1::Profile ProfileFromTrace(const v1::Job& job, const v1::RankResult& rank,
                             const v1::Environment& environment);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_RECORDED_PROFILE_H_
