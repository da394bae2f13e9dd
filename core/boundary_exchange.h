#ifndef GRADSYNC_CORE_BOUNDARY_EXCHANGE_H_
#define GRADSYNC_CORE_BOUNDARY_EXCHANGE_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/chunk.h"
#include "gradsync/ticket.h"

namespace gradsync {

// What one swap gives to a peer and takes from it. Either may be empty.
struct Parcel {
  int peer = 0;
  std::span<const float> out;
  std::span<float> in;
};

// Moves values straight from worker to worker, where KVStore would combine them. Thread-safe.
class BoundaryExchange {
 public:
  virtual ~BoundaryExchange() = default;

  // Returns at once. Every rank makes the same sequence of calls, with no parcel if it has none,
  // and at most one for each peer. Earlier swaps are more urgent. The ticket ends when all has come
  // and gone; `keep_alive` is held for as long as the values may be touched.
  virtual Ticket Swap(std::vector<Parcel> parcels, std::shared_ptr<void> keep_alive) = 0;

  // Of all finished chunks.
  virtual Traffic traffic() const = 0;

  // The job has failed: stops moving data, and ends every ticket with `status`. Does not block.
  virtual void Abort(const absl::Status& status) = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_BOUNDARY_EXCHANGE_H_
