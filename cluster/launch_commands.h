#ifndef GRADSYNC_CLUSTER_LAUNCH_COMMANDS_H_
#define GRADSYNC_CLUSTER_LAUNCH_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

#include "cluster/layout.h"
#include "cluster/mpirun.h"
#include "cluster/process.h"
#include "cluster/remote.h"
#include "job/job.h"
#include "proto/launch.pb.h"

namespace gradsync {

// A process that a launcher starts on its own machine: a supervisor, or the mpirun, ssh or srun
// that starts supervisors elsewhere.
struct LaunchCommand {
  std::string name;  // Names it in errors that the coordinator cannot attribute to a rank.
  ProcessSpec process;
};

// The commands that start the processes of `job`, each under a supervisor that is given `launch`.
// That is `mpirun` if it is given, and otherwise one command for each process or remote host.
std::vector<LaunchCommand> LaunchCommandsOf(const Job& job, v1::Launch launch,
                                            const std::string& token,
                                            const std::vector<HostShare>& shares,
                                            const HostAccess& via,
                                            const std::optional<Mpirun>& mpirun);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_LAUNCH_COMMANDS_H_
