#ifndef GRADSYNC_RUNTIME_WARM_UP_H_
#define GRADSYNC_RUNTIME_WARM_UP_H_

#include <algorithm>
#include <cstdint>

namespace gradsync {

// How many of a launch's first steps are left out of every timing, because they allocate memory and
// open connections. A short launch keeps at least half of its steps.
inline int64_t WarmUpSteps(int64_t steps) { return std::min<int64_t>(2, steps / 2); }

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_WARM_UP_H_
