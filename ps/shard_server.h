#ifndef GRADSYNC_PS_SHARD_SERVER_H_
#define GRADSYNC_PS_SHARD_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "control/access.h"
#include "core/buffer_pool.h"
#include "core/chunk.h"
#include "core/kernels.h"
#include "proto/report.pb.h"
#include "ps/shard.h"

namespace gradsync {

// Asks gRPC to wake a reader once for each chunk instead of once for each packet, which on a slow
// link spares three quarters of its context switches. It has no effect once gRPC has started, or
// if the user has set GRPC_EXPERIMENTS.
void ConfigureGrpcForChunks();

// One shard of the parameter server. It serves workers over gRPC, and a worker in the same process
// by function calls. It divides its chunks among several Shards and WeightShards, each with its own
// lock, so that the threads that bring the data sum several chunks at once. Thread-safe.
class ShardServer {
 public:
  // Takes a worker's results, on the thread that added the last copy.
  using Sink = std::function<void(const ChunkHeader& header, const Buffer& result)>;

  // Listens on `listen` and on a Unix socket. With `on_host_sum` it sums for one host only: each
  // sum goes to that sink, undivided, and the workers get what is later passed to Distribute.
  static absl::StatusOr<std::unique_ptr<ShardServer>> Start(int workers, Address listen,
                                                            Access access = {},
                                                            Sink on_host_sum = nullptr);

  // Calls Stop.
  virtual ~ShardServer() = default;

  // Ends all streams, and waits for the sinks that they are running.
  virtual void Stop() = 0;

  // Has the port that was actually bound.
  virtual const Address& address() const = 0;
  // As a gRPC target.
  virtual const std::string& unix_socket() const = 0;

  // Called once for each pusher, before its first Push.
  virtual absl::Status Connect(const Pusher& pusher, Sink sink) = 0;

  // Does not keep `payload`.
  virtual absl::Status Push(const Pusher& from, const ChunkHeader& header, Fragments payload) = 0;

  // Sends all workers the result of a chunk that they have all pushed.
  virtual void Distribute(const ChunkHeader& header, const Buffer& result) = 0;

  // Also resets the peak of the queued bytes.
  virtual v1::ShardLoad TakeLoad() = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_PS_SHARD_SERVER_H_
