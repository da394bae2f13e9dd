#ifndef GRADSYNC_COMPARE_BOUNDS_H_
#define GRADSYNC_COMPARE_BOUNDS_H_

#include <cstdint>

#include "proto/job.pb.h"
#include "proto/profile.pb.h"
#include "proto/result.pb.h"

namespace gradsync {

// What links allow a mode, whatever its implementation. These take a resolved job, and all but the
// first need it to have a link.

// The link that takes longest, and what it carries each way.
struct BusiestLink {
  enum Kind { kWorkerHost, kServer, kUplink };

  Kind kind = kWorkerHost;
  double bytes = 0;
  double seconds = 0;  // At TCP's payload rate; 0 without a link.
};

// To combine tensors that have `bytes` in all on the wire, by the mode's best algorithm.
BusiestLink FindBusiestLink(const v1::Job& job, double bytes);

// Likewise for a run's gradients, by the algorithm that it used and on the hosts that it had.
BusiestLink FindBusiestLink(const v1::Run& run);

// How much traffic a link lets pass at once after a pause.
double BurstSeconds(const v1::Job& job);

// The busiest link's time for links that were idle, and so have their burst to spend.
double ShortestPushPullSeconds(const v1::Job& job, double bytes);

// How long one host's link takes to send this much.
double SecondsOnLink(const v1::Job& job, double bytes);

// The shortest step that the job's links and overlap allow for this timeline.
double ShortestStepSeconds(const v1::Job& job, const v1::Profile& profile);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_BOUNDS_H_
