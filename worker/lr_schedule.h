#ifndef GRADSYNC_WORKER_LR_SCHEDULE_H_
#define GRADSYNC_WORKER_LR_SCHEDULE_H_

#include <cstdint>

namespace gradsync {

namespace v1 {
class Job;
}

// The learning rate of a resolved job's step, counted from 0. It rises linearly over the warm-up.
// Over the remaining steps it stays constant; or falls tenfold at a half and at three quarters of
// them ("step"); or follows half a cosine toward zero.
double LearningRate(const v1::Job& job, int64_t step);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_LR_SCHEDULE_H_
