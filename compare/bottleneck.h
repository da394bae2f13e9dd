#ifndef GRADSYNC_COMPARE_BOTTLENECK_H_
#define GRADSYNC_COMPARE_BOTTLENECK_H_

#include <string>

#include "job/job.h"
#include "proto/result.pb.h"

namespace gradsync {

// The code of the warning that a predicted run waits for its CPUs rather than its links.
inline constexpr char kCpuBoundCode[] = "cpu_bound";

// Workers that wait for less than this share of a step are limited by compute.
inline constexpr double kLeastWaitShare = 0.03;

// A link that is busy for more than this share of a step is the limit.
inline constexpr double kFullLinkShare = 0.85;

bool IsCpuBound(const v1::Run& run);

// What limits a run of steps that has its figures and warnings, as a clause: "each of 2 servers
// must receive 2.21 GB a step, which takes 1.85 s". Empty for a run that does not communicate.
std::string ExplainBottleneck(const Job& job, const v1::Run& run);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_BOTTLENECK_H_
