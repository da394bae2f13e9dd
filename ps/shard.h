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
#include "gradsync/options.h"

namespace gradsync {

// The order in which a shard adds the workers' copies.
enum class SumOrder { kArrival, kRank };

// The worker at the other end of a shard's stream.
struct Pusher {
  int rank = 0;
  SumOrder order = SumOrder::kArrival;
  int summed_workers = 1;  // Each of its pushes is the sum over this many ranks, from `rank` on.
  std::optional<ServerOptimizer> optimizer;
  int job_rank = rank;  // For messages. A shard may number its workers in another way.
};

// The sums that a parameter server has under way: a state machine without threads or clocks. It
// holds a buffer only for chunks that some workers have sent and others have not, which the
// workers' windows bound.
class Shard {
 public:
  // `divides` is false where it sums for only some of a job's workers: a mean is divided later.
  Shard(int workers, BufferPool pool, bool divides = true)
      : workers_(workers), divisor_(divides ? workers : 1), pool_(std::move(pool)) {}

  // Adds one copy of a chunk, and returns the result if that was the last. No rank may be counted
  // by two pushers, `header` must be valid, and `payload` as long as it says.
  absl::StatusOr<std::optional<Buffer>> Add(const Pusher& from, const ChunkHeader& header,
                                            Fragments payload);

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
    // Under SumOrder::kRank, the copies that came early, each with its pusher's `summed_workers`.
    std::map<int, std::pair<Buffer, int>> early;
  };

  void AddNext(Fragments copy, int workers, Sum& sum);

  const int workers_;
  const int divisor_;
  BufferPool pool_;
  int64_t queued_bytes_ = 0;
  absl::flat_hash_map<ChunkId, Sum> sums_;
};

}  // namespace gradsync

#endif  // GRADSYNC_PS_SHARD_H_
