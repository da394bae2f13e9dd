#include "runtime/shard_address.h"

#include <utility>

#include "base/interfaces.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

absl::StatusOr<std::string> OwnAddress(const ShardPlace& place) {
  if (place.interface.empty()) return LocalAddressToward(place.coordinator);
  ASSIGN_OR_RETURN(const Interface interface, FindInterface(place.interface));
  return interface.address;
}

bool IsWildcard(const std::string& ip) { return ip == "0.0.0.0" || ip == "::"; }

}  // namespace

v1::ShardAddress OwnHost::Publish(Address address, const std::string& unix_socket) const {
  if (IsWildcard(address.host)) address.host = name;
  v1::ShardAddress published;
  published.set_tcp(address.ToString());
  published.set_unix_socket(unix_socket);
  published.set_network(NetworkId());
  published.set_address_advice(InterfaceAdvice());
  return published;
}

absl::StatusOr<OwnHost> FindOwnHost(const ShardPlace& place) {
  ASSIGN_OR_RETURN(const std::string route, OwnAddress(place));
  const bool by_name =
      place.interface.empty() && IsLoopback(route) && IsHostName(place.coordinator.host);
  return OwnHost{by_name ? place.coordinator.host : route, by_name};
}

std::string ExternalInterfaceToward(const Address& peer) {
  const std::string name = InterfaceWith(LocalAddressToward(peer).value_or(""));
  return name == "lo" ? "" : name;
}

absl::StatusOr<std::unique_ptr<ShardServer>> StartShard(int workers, const ShardPlace& place,
                                                        const Access& access,
                                                        v1::ShardAddress& published,
                                                        ShardServer::Sink on_host_sum) {
  ASSIGN_OR_RETURN(const OwnHost own, FindOwnHost(place));
  const Address listen = place.listen.value_or(own.Listen());
  ASSIGN_OR_RETURN(std::unique_ptr<ShardServer> shard,
                   ShardServer::Start(workers, listen, access, std::move(on_host_sum)));
  published = own.Publish(shard->address(), shard->unix_socket());
  return shard;
}

ShardTarget TargetOf(const v1::ShardAddress& shard, Transport transport) {
  const bool nearby = transport == Transport::kAuto && shard.network() == NetworkId();
  return {nearby ? shard.unix_socket() : shard.tcp(), shard.address_advice()};
}

}  // namespace gradsync
