#ifndef GRADSYNC_WORKER_STALE_COLLECTOR_H_
#define GRADSYNC_WORKER_STALE_COLLECTOR_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/boundary_exchange.h"
#include "worker/workload.h"

namespace gradsync {

// Moves the ranks' stale values to rank 0, which alone writes checkpoints, and back. Every rank
// makes the last two calls, but only rank 0's tensors count.

// A tensor in host memory for each rank.
std::vector<NamedTensor> RoomForStaleValues(const Workload& workload);

absl::StatusOr<std::vector<NamedTensor>> GatherStaleValues(const Workload& workload, int rank,
                                                           BoundaryExchange& exchange);

absl::Status ScatterStaleValues(const std::vector<NamedTensor>& all, const Workload& workload,
                                int rank, BoundaryExchange& exchange);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_STALE_COLLECTOR_H_
