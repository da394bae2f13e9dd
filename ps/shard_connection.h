#ifndef GRADSYNC_PS_SHARD_CONNECTION_H_
#define GRADSYNC_PS_SHARD_CONNECTION_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/mutex.h"
#include "control/access.h"
#include "core/backend.h"
#include "core/kernels.h"
#include "ps/client.h"
#include "ps/shard.h"

namespace gradsync {

// A worker's connection to one shard: a SendWindow behind a lock, with the chunks that it orders.
// Subclasses carry the bytes. Thread-safe.
class ShardConnection {
 public:
  // For each chunk, `copies_sent` times its size leaves this process, and as much arrives.
  ShardConnection(int rank, SendWindow window, int copies_sent, Backend::Listener& listener)
      : rank_(rank), copies_sent_(copies_sent), listener_(listener), window_(std::move(window)) {}
  virtual ~ShardConnection() = default;

  void Start(std::vector<Chunk> chunks);

  // Stops sending, and stops reporting errors. Does not block.
  virtual void Close();

  // After Close, waits until none of the connection's threads can call the listener.
  virtual void Join() {}

 protected:
  // Sends one chunk, whose data may be empty. Calls OnSent, at once or later, when it can take the
  // next.
  virtual void Send(const Chunk& chunk) = 0;

  void OnSent();
  void OnResult(const ChunkHeader& header, Fragments result);
  void OnError(const absl::Status& status);

 private:
  void SendWhatFits() ABSL_LOCKS_EXCLUDED(mutex_);

  const int rank_;
  const int copies_sent_;
  Backend::Listener& listener_;
  Mutex mutex_;
  SendWindow window_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<ChunkId, Chunk> chunks_ ABSL_GUARDED_BY(mutex_);
  bool in_send_loop_ ABSL_GUARDED_BY(mutex_) = false;
};

struct ShardTarget {
  std::string address;  // For gRPC. Empty for a shard that this worker sends nothing to.
  std::string advice;   // Added to the error if the shard cannot be reached.
};

// Connects over a gRPC stream. Errors call the shard `name`.
std::unique_ptr<ShardConnection> MakeRemoteConnection(const std::string& name,
                                                      const ShardTarget& target,
                                                      const Access& access, const Pusher& pusher,
                                                      SendWindow window,
                                                      Backend::Listener& listener);

}  // namespace gradsync

#endif  // GRADSYNC_PS_SHARD_CONNECTION_H_
