#ifndef GRADSYNC_PS_PS_BACKEND_H_
#define GRADSYNC_PS_PS_BACKEND_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/backend.h"
#include "gradsync/options.h"
#include "ps/client.h"
#include "ps/shard_connection.h"
#include "ps/shard_server.h"

namespace gradsync {

// How one worker reaches the shards.
struct PsWiring {
  // The shards may number their workers in another way than the job does, as when they sum for one
  // host. `rank` is the shards' number for this worker, and `job_rank` is the job's, for errors.
  int rank = 0;
  int job_rank = 0;
  int summed_workers = 1;            // See Pusher::summed_workers.
  int pushers = 0;                   // How many connections each shard has.
  std::vector<ShardTarget> targets;  // One for each shard.
  Access access;
  // With colocated shards, the one inside this worker, and its number.
  std::unique_ptr<ShardServer> own_shard;
  int own_index = 0;
  int shrink = 1;
  std::string shard_name = "shard";
};

// The parameter server as a worker sees it: a connection to each shard.
class PsBackend final : public Backend {
 public:
  // Without `fan_out`, it sends to every shard.
  PsBackend(const Options& options, PsWiring wiring, std::optional<ShardFanOut> fan_out = {});
  ~PsBackend() override { Stop(); }

  ChunkPolicy policy(Memory) const override { return fan_out_.policy(); }
  std::string_view AlgorithmFor(int64_t, Memory) const override { return "ps"; }
  std::optional<ServerOptimizer> server_optimizer() const override { return pusher_.optimizer; }

  void Attach(Listener& listener) override;
  void Start(std::vector<Chunk> chunks) override;
  void Abort() override;

  // Aborts, and waits until none of its threads can call the listener. Start may still be called.
  void Stop();

 private:
  const ShardFanOut fan_out_;
  const Pusher pusher_;
  PsWiring wiring_;
  std::vector<std::unique_ptr<ShardConnection>> connections_;  // Null where there is no target.
};

}  // namespace gradsync

#endif  // GRADSYNC_PS_PS_BACKEND_H_
