#ifndef GRADSYNC_RUNTIME_THREAD_TIMES_H_
#define GRADSYNC_RUNTIME_THREAD_TIMES_H_

#include <cstdint>
#include <map>
#include <string>

#include "proto/report.pb.h"

namespace gradsync {

// Measures, from its creation on, how long this process's threads run and how long they queue for a
// CPU. Threads that have ended are left out. All is zero if the kernel keeps no such statistics.
class ThreadTimer {
 public:
  v1::ThreadTimes PerStep(int64_t steps) const;

 private:
  struct Totals {
    int64_t running_ns = 0;
    int64_t queued_ns = 0;
  };

  // By thread id.
  static std::map<std::string, Totals> ReadTotals();

  const std::map<std::string, Totals> at_start_ = ReadTotals();
};

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_THREAD_TIMES_H_
