#ifndef GRADSYNC_CLUSTER_JOB_COMMANDS_H_
#define GRADSYNC_CLUSTER_JOB_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

#include "cluster/layout.h"
#include "cluster/mpirun.h"
#include "cluster/process.h"
#include "cluster/remote.h"
#include "proto/job.pb.h"
#include "proto/launch.pb.h"

namespace gradsync {

// Something that a launcher starts on its own machine.
struct Starter {
  std::string name;  // For errors that come before the coordinator has heard of it.
  ProcessSpec command;
};

// The commands that start a job's processes, each under a supervisor: `mpirun` if it is given, and
// otherwise one command for each process or remote host.
std::vector<Starter> StartersOf(v1::Launch launch, const std::string& token,
                                const std::vector<HostShare>& shares, const Route& route,
                                const std::optional<Mpirun>& mpirun);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_JOB_COMMANDS_H_
