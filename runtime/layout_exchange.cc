#include "runtime/layout_exchange.h"

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "runtime/shard_address.h"

namespace gradsync {
namespace {

template <typename Message>
absl::StatusOr<std::vector<Message>> GatherAll(Member& member, const Message& own) {
  ASSIGN_OR_RETURN(const std::vector<std::string> gifts, member.Gather(own.SerializeAsString()));
  std::vector<Message> all(member.welcome().workers());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (rank < gifts.size() && all[rank].ParseFromString(gifts[rank])) continue;
    return absl::InternalError(
        absl::StrCat("rank ", rank, " sent a malformed ", own.GetTypeName()));
  }
  return all;
}

}  // namespace

absl::StatusOr<Topology> LearnTopology(Member& member, const std::optional<Site>& site) {
  const char* rack = std::getenv(kRackVariable);
  // Containers may have one name, and yet not reach each other over loopback.
  const Site own =
      site.value_or(Site{absl::StrCat(HostName(), " ", NetworkId()), rack ? rack : ""});
  v1::WorkerSite message;
  message.set_host(absl::CHexEscape(own.host));
  message.set_rack(absl::CHexEscape(own.rack));
  ASSIGN_OR_RETURN(const std::vector<v1::WorkerSite> messages, GatherAll(member, message));
  std::vector<Site> sites;
  sites.reserve(messages.size());
  for (const v1::WorkerSite& each : messages) sites.emplace_back(each.host(), each.rack());
  return Topology(sites);
}

absl::StatusOr<std::vector<ShardTarget>> GatherTargets(Member& member, v1::ShardAddress own,
                                                       Transport transport) {
  own.clear_address_advice();
  ASSIGN_OR_RETURN(const std::vector<v1::ShardAddress> all, GatherAll(member, own));
  std::vector<ShardTarget> targets;
  targets.reserve(all.size());
  for (const v1::ShardAddress& address : all) targets.push_back(TargetOf(address, transport));
  return targets;
}

absl::StatusOr<HostShards> StartHostShard(Member& member, const Access& access, Transport transport,
                                          int workers, ShardServer::Sink onward) {
  HostShards shards;
  v1::ShardAddress published;
  if (onward) {
    ASSIGN_OR_RETURN(shards.own, StartShard(workers, {Address{std::string(kLoopback)}}, access,
                                            published, std::move(onward)));
  }
  ASSIGN_OR_RETURN(shards.targets, GatherTargets(member, std::move(published), transport));
  return shards;
}

}  // namespace gradsync
