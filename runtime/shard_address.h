#ifndef GRADSYNC_RUNTIME_SHARD_ADDRESS_H_
#define GRADSYNC_RUNTIME_SHARD_ADDRESS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "gradsync/options.h"
#include "proto/control.pb.h"
#include "ps/shard_connection.h"
#include "ps/shard_server.h"

namespace gradsync {

// Where a shard listens: at `listen`, or else on `interface`, or else on the network that leads to
// the coordinator.
struct ShardPlace {
  Address coordinator;
  std::string interface;
  std::optional<Address> listen;
};

// The name or address by which other processes reach this host.
struct OwnHost {
  std::string name;
  // True where the coordinator's name resolves to loopback on this host, so that no address of ours
  // is known to work. Others then reach us by that name, and we listen on every address.
  bool by_name = false;

  Address Listen() const { return {by_name ? "::" : name}; }

  // Returns what others need to reach a gRPC server that listens on both of these.
  v1::ShardAddress Publish(Address address, const std::string& unix_socket) const;
};

absl::StatusOr<OwnHost> FindOwnHost(const ShardPlace& place);

// The interface that leads to `peer`. Empty if there is none or it is loopback: a host's own name
// may resolve to loopback, which reaches no other host.
std::string ExternalInterfaceToward(const Address& peer);

// Starts a shard, and says in `published` how workers reach it. For `on_host_sum`, see ShardServer.
absl::StatusOr<std::unique_ptr<ShardServer>> StartShard(int workers, const ShardPlace& place,
                                                        const Access& access,
                                                        v1::ShardAddress& published,
                                                        ShardServer::Sink on_host_sum = nullptr);

// How this process reaches a published shard.
ShardTarget TargetOf(const v1::ShardAddress& shard, Transport transport);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_SHARD_ADDRESS_H_
