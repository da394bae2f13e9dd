#ifndef GRADSYNC_PS_SHARD_H_
#define GRADSYNC_PS_SHARD_H_

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/buffer_pool.h"
#include "core/chunk.h"
#include "core/kernels.h"

namespace gradsync {

// The order in which a shard adds the workers' copies.
enum class SumOrder { kArrival, kRank };

// The sums that a parameter server has under way: a state machine without threads or clocks. It
// holds a buffer only for chunks that some workers have sent and others have not, which the
// workers' windows bound.
class Shard {
 public:
  Shard(int workers, BufferPool pool) : workers_(workers), pool_(std::move(pool)) {}

  // Adds one worker's copy of a chunk, and gives the result if that was the last. `rank` and
  // `header` must be valid, and `payload` as long as the header says.
  absl::StatusOr<std::optional<Buffer>> Add(int rank, const ChunkHeader& header, Fragments payload,
                                            SumOrder order = SumOrder::kArrival);

  // The size of the sums that still lack a copy.
  int64_t queued_bytes() const { return queued_bytes_; }

 private:
  struct Sum {
    ChunkHeader header;
    int first_rank = 0;
    SumOrder order = SumOrder::kArrival;
    std::vector<bool> has_rank;
    int added = 0;
    Buffer buffer;
    std::map<int, Buffer> early;  // Copies that wait for their rank's turn.
  };

  void AddNext(Fragments copy, Sum& sum);

  const int workers_;
  BufferPool pool_;
  int64_t queued_bytes_ = 0;
  absl::flat_hash_map<ChunkId, Sum> sums_;
};

}  // namespace gradsync

#endif  // GRADSYNC_PS_SHARD_H_
