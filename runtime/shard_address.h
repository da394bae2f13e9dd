#ifndef GRADSYNC_RUNTIME_SHARD_ADDRESS_H_
#define GRADSYNC_RUNTIME_SHARD_ADDRESS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "control/address.h"
#include "gradsync/options.h"
#include "proto/control.pb.h"
#include "ps/shard_server.h"

namespace gradsync {

// Through this variable a launcher names the interface that shards listen on.
inline constexpr char kInterfaceVariable[] = "GRADSYNC_LAUNCHER_INTERFACE";

// Starts a shard, by default on the network that leads to the coordinator, and says in `published`
// how workers reach it.
absl::StatusOr<std::unique_ptr<ShardServer>> StartShard(int workers, const Address& coordinator,
                                                        std::optional<Address> listen,
                                                        v1::ShardAddress& published);

// The gRPC target by which this process reaches a published shard.
std::string TargetOf(const v1::ShardAddress& shard, Transport transport);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_SHARD_ADDRESS_H_
