#ifndef GRADSYNC_RUNTIME_GRPC_PEERS_H_
#define GRADSYNC_RUNTIME_GRPC_PEERS_H_

#include "absl/status/statusor.h"
#include "control/member.h"
#include "runtime/shard_address.h"
#include "transport/polled_exchange.h"

namespace gradsync {

// Connects the workers by gRPC, for a boundary exchange on a thread of its own. Every worker makes
// this call.
absl::StatusOr<ExchangeWiring> ConnectByGrpc(Member& member, const ShardPlace& place,
                                             const Access& access, Transport transport);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_GRPC_PEERS_H_
