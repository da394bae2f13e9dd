#ifndef GRADSYNC_BASE_CLOCK_H_
#define GRADSYNC_BASE_CLOCK_H_

#include <chrono>

#include "absl/time/time.h"

namespace gradsync {

// The monotonic clock, for deadlines and timings. Only differences have a meaning.
inline absl::Time Now() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

inline double SecondsSince(absl::Time start) { return absl::ToDoubleSeconds(Now() - start); }

}  // namespace gradsync

#endif  // GRADSYNC_BASE_CLOCK_H_
