#ifndef GRADSYNC_CLUSTER_SUPERVISOR_H_
#define GRADSYNC_CLUSTER_SUPERVISOR_H_

#include "absl/status/statusor.h"
#include "cluster/process.h"
#include "proto/launch.pb.h"

namespace gradsync {

// Runs as the parent of one worker or server. It pins the child, tells the coordinator how the
// child ended, and kills the child, even a frozen one, when the job fails or the launcher is gone.
// It also passes on what the user's program prints, and reports a stop signal to either process.
absl::StatusOr<ProcessExit> Supervise(v1::Launch launch);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_SUPERVISOR_H_
