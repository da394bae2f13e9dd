#ifndef GRADSYNC_CLUSTER_HOST_CHECK_H_
#define GRADSYNC_CLUSTER_HOST_CHECK_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/hostfile.h"
#include "cluster/remote.h"
#include "job/job.h"
#include "proto/launch.pb.h"

namespace gradsync {

// The body of `gradsync internal inspect MPIRUN worker|server JOB`, which looks at this host's
// programs, at its Open MPI and, for workers, at its data. Prints the facts for CheckHosts to read.
//
// The first and last arguments must keep their form in every release. Otherwise a host with another
// version could not answer, and the user would not be told that the versions differ.
absl::Status PrintHostFacts(const std::string& mpirun, std::string_view role,
                            std::string_view encoded_job);

// Asks all hosts at once, and gives each one's facts by name. InvalidArgument, naming the host,
// unless all answer with this version, these programs and, where workers run, the same data.
absl::StatusOr<std::map<std::string, v1::HostFacts>> CheckHosts(const HostAccess& via,
                                                                const std::vector<Host>& hosts,
                                                                const Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_HOST_CHECK_H_
