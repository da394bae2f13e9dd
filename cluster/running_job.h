#ifndef GRADSYNC_CLUSTER_RUNNING_JOB_H_
#define GRADSYNC_CLUSTER_RUNNING_JOB_H_

#include <stop_token>
#include <vector>

#include "absl/status/status.h"
#include "base/stop_signals.h"
#include "cluster/launch_commands.h"
#include "control/coordinator.h"

namespace gradsync {

// How a job ends.
struct StopPolicy {
  const std::stop_token& token;  // Cancels the job, as a stop signal does.
  absl::Duration timeout;        // How long a process may stay frozen.
  // The workers keep running after they have left the job, and their exit statuses are its result.
  bool ends_by_exit = false;
};

// Starts the processes, passes on what they print, and waits for the job's end or for `stop`. When
// it returns, nothing that it started is running.
absl::Status RunToEnd(const std::vector<LaunchCommand>& commands, Coordinator& coordinator,
                      StopPolicy stop);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_RUNNING_JOB_H_
