#ifndef GRADSYNC_RUNTIME_TCP_PEERS_H_
#define GRADSYNC_RUNTIME_TCP_PEERS_H_

#include <memory>
#include <set>

#include "absl/status/statusor.h"
#include "control/member.h"
#include "runtime/shard_address.h"
#include "transport/messenger.h"

namespace gradsync {

// Connects ranks that MPI does not, by plain TCP. They learn each other's ports from the
// coordinator, and every worker makes this call. Each of `ranks` has this one among its own.
absl::StatusOr<std::unique_ptr<Messenger>> ConnectByTcp(Member& member, const std::set<int>& ranks,
                                                        const ShardPlace& place);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_TCP_PEERS_H_
