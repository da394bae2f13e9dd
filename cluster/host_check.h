#ifndef GRADSYNC_CLUSTER_HOST_CHECK_H_
#define GRADSYNC_CLUSTER_HOST_CHECK_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/hostfile.h"
#include "cluster/remote.h"
#include "proto/job.pb.h"
#include "proto/launch.pb.h"

namespace gradsync {

// Looks at this host's programs, its Open MPI at the path `mpirun` and, if the job names a folder,
// its data. Prints the facts for CheckHosts to read.
absl::Status PrintHostFacts(const v1::Job& job, const std::string& mpirun);

// Asks all hosts at once, and gives each one's facts by name. InvalidArgument, naming the host,
// unless all answer with this version, these programs and, where workers run, the same data.
absl::StatusOr<std::map<std::string, v1::HostFacts>> CheckHosts(const Route& route,
                                                                const std::vector<Host>& hosts,
                                                                const v1::Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_HOST_CHECK_H_
