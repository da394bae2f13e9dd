#ifndef GRADSYNC_CLUSTER_LAYOUT_H_
#define GRADSYNC_CLUSTER_LAYOUT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/hostfile.h"

namespace gradsync {

// What one host runs for one job.
struct HostShare {
  std::string host;
  std::vector<int> workers;  // Consecutive ranks.
  std::vector<int> servers;

  bool operator==(const HostShare&) const = default;
};

// Workers fill the slots of the worker hosts in order. Dedicated servers go in turn to the hosts
// marked role=server; if there are none, to the hosts that got no worker; and if there are none of
// those, to the workers' hosts. Hosts that run nothing are left out.
absl::StatusOr<std::vector<HostShare>> LayOut(const std::vector<Host>& hosts, int workers,
                                              int servers);

int WorkerSlots(const std::vector<Host>& hosts);

// For each worker, a number that stands for its rack; nothing where no host names one.
std::vector<int> RacksOfWorkers(const std::vector<Host>& hosts, int workers);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_LAYOUT_H_
