#ifndef GRADSYNC_WORKER_LR_SCHEDULE_H_
#define GRADSYNC_WORKER_LR_SCHEDULE_H_

#include <cstdint>

#include "job/workload.h"

namespace gradsync {

// The learning rate of `step`, counted from 0, in a run of `steps` steps. It rises linearly over
// the warm-up. Over the remaining steps it stays constant; or falls tenfold at a half and at three
// quarters of them ("step"); or follows half a cosine toward zero.
double LearningRate(const Training& training, int64_t step, int64_t steps);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_LR_SCHEDULE_H_
