#ifndef GRADSYNC_CLUSTER_RUNNING_JOB_H_
#define GRADSYNC_CLUSTER_RUNNING_JOB_H_

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/job_commands.h"
#include "cluster/process.h"
#include "control/coordinator.h"
#include "control/stop_signals.h"

namespace gradsync {

// What ends a job early, beside the stop signals, and how.
struct Stopping {
  const std::stop_token& token;
  absl::Duration timeout;  // For which a process may stay frozen.
  // The workers run on after they have left the job, and how they end is how it ends.
  bool by_exit = false;
};

// Starts the processes, passes on what they print, and waits for the job's end or for `stop`. When
// it returns, nothing that it started is running.
absl::Status RunToEnd(const std::vector<Starter>& starters, Coordinator& coordinator,
                      Stopping stop);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_RUNNING_JOB_H_
