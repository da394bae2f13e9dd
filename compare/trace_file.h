#ifndef GRADSYNC_COMPARE_TRACE_FILE_H_
#define GRADSYNC_COMPARE_TRACE_FILE_H_

#include <span>
#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace gradsync {

struct TracedRun {
  std::string id;
  int shrink = 1;
  std::vector<v1::RankResult> ranks;
};

// One timeline in the Trace Event format, which Perfetto opens. Each rank of each run is a process
// with a track for its layers and waits, and as many as its chunks need. Every run starts at zero.
std::string FormatTrace(std::span<const TracedRun> runs);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_TRACE_FILE_H_
