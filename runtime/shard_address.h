#ifndef GRADSYNC_RUNTIME_SHARD_ADDRESS_H_
#define GRADSYNC_RUNTIME_SHARD_ADDRESS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "control/address.h"
#include "gradsync/options.h"
#include "proto/control.pb.h"
#include "ps/remote_lane.h"
#include "ps/shard_server.h"

namespace gradsync {

// Where a shard listens: at `listen`, or else on `interface`, or else on the network that leads to
// the coordinator.
struct ShardPlace {
  Address coordinator;
  std::string interface;
  std::optional<Address> listen;
};

// What the others call this process's host.
struct OwnHost {
  std::string name;
  // The coordinator's name resolves to loopback here alone, so no address of ours is known to work.
  // The others use that name as they do for the coordinator, and we listen on every address.
  bool by_name = false;

  Address Listen() const { return {by_name ? "::" : name}; }

  // How others reach a gRPC server that listens on both of these.
  v1::ShardAddress Publish(Address address, const std::string& unix_socket) const;
};

absl::StatusOr<OwnHost> FindOwnHost(const ShardPlace& place);

// Starts a shard, and says in `published` how workers reach it. For `onward`, see ShardServer.
absl::StatusOr<std::unique_ptr<ShardServer>> StartShard(int workers, const ShardPlace& place,
                                                        const Access& access,
                                                        v1::ShardAddress& published,
                                                        ShardServer::Sink onward = nullptr);

// How this process reaches a published shard.
ShardTarget TargetOf(const v1::ShardAddress& shard, Transport transport);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_SHARD_ADDRESS_H_
