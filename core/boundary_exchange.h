#ifndef GRADSYNC_CORE_BOUNDARY_EXCHANGE_H_
#define GRADSYNC_CORE_BOUNDARY_EXCHANGE_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/chunk.h"
#include "gradsync/ticket.h"

namespace gradsync {

// The values that one swap sends to a peer, and the space for those it receives. Either may be
// empty.
struct PeerBuffers {
  int peer = 0;
  std::span<const float> out;
  std::span<float> in;
};

// Sends values directly from worker to worker without combining them, like MPI_Ineighbor_alltoallv.
// Partitioned graphs use it for the halo exchange. Thread-safe.
class BoundaryExchange {
 public:
  virtual ~BoundaryExchange() = default;

  // Starts a swap and returns at once. Every rank makes the same sequence of calls, even if it has
  // nothing to exchange. `buffers` has at most one entry for each peer. Earlier swaps have
  // priority. The ticket ends when everything has been sent and received, and `keep_alive` is held
  // for as long as the buffers are in use.
  virtual Ticket Swap(std::vector<PeerBuffers> buffers, std::shared_ptr<void> keep_alive) = 0;

  // The traffic of all chunks that have finished.
  virtual Traffic traffic() const = 0;

  // The job has failed: stops moving data, and ends every ticket with `status`. Does not block.
  virtual void Abort(const absl::Status& status) = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_BOUNDARY_EXCHANGE_H_
