#include "runtime/shard_address.h"

#include <cstdlib>

#include "core/status_macros.h"

namespace gradsync {
namespace {

bool IsLoopback(const std::string& ip) { return ip.starts_with("127.") || ip == "::1"; }
bool IsWildcard(const std::string& ip) { return ip == "0.0.0.0" || ip == "::"; }

}  // namespace

absl::StatusOr<std::unique_ptr<ShardServer>> StartShard(int workers, const Address& coordinator,
                                                        std::optional<Address> listen,
                                                        v1::ShardAddress& published) {
  const char* interface = std::getenv(kInterfaceVariable);
  ASSIGN_OR_RETURN(const std::string route,
                   interface ? AddressOfInterface(interface) : LocalAddressToward(coordinator));
  // The coordinator's name may resolve to loopback on its own host alone. Then no address of ours
  // is known to work, and workers use that name as they do for the coordinator.
  const bool by_name = IsLoopback(route) && IsHostName(coordinator.host);
  if (!listen) listen = {by_name ? "::" : route};
  ASSIGN_OR_RETURN(std::unique_ptr<ShardServer> shard, ShardServer::Start(workers, *listen));
  Address address = shard->address();
  if (IsWildcard(address.host)) address.host = by_name ? coordinator.host : route;
  published.set_tcp(address.ToString());
  published.set_unix_socket(shard->unix_socket());
  published.set_network(NetworkId());
  return shard;
}

std::string TargetOf(const v1::ShardAddress& shard, Transport transport) {
  return transport == Transport::kAuto && shard.network() == NetworkId() ? shard.unix_socket()
                                                                         : shard.tcp();
}

}  // namespace gradsync
