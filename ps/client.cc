#include "ps/client.h"

namespace gradsync {

HostGroup::HostGroup(const Topology& topology, int rank, int shards, bool colocated)
    : delegates_(shards), shards_served_(topology.HostOf(rank).size()) {
  const Topology::Host& host = topology.HostOf(rank);
  for (int shard = 0; shard < shards; ++shard) {
    // A shard on this host is served by its own worker, which reaches it by a function call.
    const int delegate = colocated ? topology.DelegateOf(host, shard) : host[shard % host.size()];
    delegates_[shard] = topology.PositionOf(delegate) - topology.PositionOf(host.front());
    ++shards_served_[delegates_[shard]];
  }
}

ShardFanOut HostGroup::ToDelegates(const Pacing& pacing, int local_rank) const {
  const auto idle = static_cast<int>(std::ranges::count(shards_served_, 0));
  return {pacing, size(), size() - idle, local_rank};
}

ShardFanOut HostGroup::ToShards(const Pacing& pacing, int local_rank, int rank) const {
  return {pacing, static_cast<int>(delegates_.size()), shards_served_[local_rank], rank};
}

}  // namespace gradsync
