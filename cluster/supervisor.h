#ifndef GRADSYNC_CLUSTER_SUPERVISOR_H_
#define GRADSYNC_CLUSTER_SUPERVISOR_H_

#include "absl/status/statusor.h"
#include "cluster/process.h"
#include "proto/launch.pb.h"

namespace gradsync {

// The small parent of each worker and server. It pins its child, tells the coordinator how the
// child ended, which the child cannot, and kills it, even if frozen, when the job fails or the
// launcher is gone. It also passes on what the user's program prints. A stop signal to either of
// the two goes to the coordinator.
absl::StatusOr<ProcessExit> Supervise(v1::Launch launch);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_SUPERVISOR_H_
