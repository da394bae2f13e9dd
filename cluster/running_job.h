#ifndef GRADSYNC_CLUSTER_RUNNING_JOB_H_
#define GRADSYNC_CLUSTER_RUNNING_JOB_H_

#include <memory>
#include <string>
#include <stop_token>
#include <vector>

#include "absl/status/status.h"
#include "cluster/job_commands.h"
#include "cluster/process.h"
#include "control/coordinator.h"

namespace gradsync {

// From now on the first SIGINT or SIGTERM cancels the running job and all later ones, and the
// second ends this process.
void CancelJobsOnSignal();

// Cancelled, once that first signal has come.
absl::Status CheckNoStopSignal();

// Starts the processes, passes on what they print, and waits for the job's end or for `stop`. When
// it returns, nothing that it started is running.
absl::Status RunToEnd(const std::vector<Starter>& starters, Coordinator& coordinator, const std::stop_token& stop);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_RUNNING_JOB_H_
