#ifndef GRADSYNC_RUNTIME_LAYOUT_EXCHANGE_H_
#define GRADSYNC_RUNTIME_LAYOUT_EXCHANGE_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "control/member.h"
#include "core/topology.h"
#include "ps/host_sum_backend.h"

namespace gradsync {

// What the workers tell each other of where they are. Every worker makes the same calls.

// Ranks with one value of this variable are in one rack.
inline constexpr char kRackVariable[] = "GRADSYNC_RACK";

// `site` takes the place of this process's real one.
absl::StatusOr<Topology> LearnTopology(Member& member, const std::optional<Site>& site);

// How this process reaches the gRPC server that each worker has published.
absl::StatusOr<std::vector<ShardTarget>> GatherTargets(Member& member, v1::ShardAddress own,
                                                       Transport transport);

// A HostShardStarter's work.
absl::StatusOr<HostShards> StartHostShard(Member& member, const Access& access, Transport transport,
                                          int workers, ShardServer::Sink onward);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_LAYOUT_EXCHANGE_H_
