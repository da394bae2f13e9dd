#include "runtime/peers.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/interfaces.h"
#include "base/status_macros.h"
#include "transport/grpc_messenger.h"
#include "transport/tcp_mesh.h"
#include "transport/tcp_messenger.h"

namespace gradsync {
namespace {

template <typename Message>
absl::StatusOr<std::vector<Message>> GatherMessages(Member& member, const Message& own) {
  ASSIGN_OR_RETURN(const std::vector<std::string> payloads,
                   member.AllGather(own.SerializeAsString()));
  std::vector<Message> all(member.welcome().workers());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (rank < payloads.size() && all[rank].ParseFromString(payloads[rank])) continue;
    return absl::InternalError(
        absl::StrCat("rank ", rank, " sent a malformed ", own.GetTypeName()));
  }
  return all;
}

// Returns how this process reaches the gRPC server that each worker has published.
absl::StatusOr<std::vector<ShardTarget>> GatherTargets(Member& member, v1::ShardAddress own,
                                                       Transport transport) {
  own.clear_address_advice();
  ASSIGN_OR_RETURN(const std::vector<v1::ShardAddress> all, GatherMessages(member, own));
  std::vector<ShardTarget> targets;
  targets.reserve(all.size());
  for (const v1::ShardAddress& address : all) targets.push_back(TargetOf(address, transport));
  return targets;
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
  ASSIGN_OR_RETURN(const std::vector<v1::WorkerSite> messages, GatherMessages(member, message));
  std::vector<Site> sites;
  sites.reserve(messages.size());
  for (const v1::WorkerSite& each : messages) sites.emplace_back(each.host(), each.rack());
  return Topology(sites);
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

absl::StatusOr<BoundaryWiring> ConnectByGrpc(Member& member, const ShardPlace& place,
                                             const Access& access, Transport transport) {
  ASSIGN_OR_RETURN(const OwnHost own, FindOwnHost(place));
  const auto thread = std::make_shared<ProgressThread>();
  // The exchange destroys its messenger before it lets go of the thread.
  const auto wake = [polling = thread.get()] { polling->Post([] {}); };
  ASSIGN_OR_RETURN(auto messenger,
                   GrpcMessenger::Listen(member.welcome().index(), own.Listen(), access, wake));
  ASSIGN_OR_RETURN(
      const std::vector<ShardTarget> peers,
      GatherTargets(member, own.Publish(messenger->address(), messenger->unix_socket()),
                    transport));
  std::vector<std::string> targets(peers.size());
  std::ranges::transform(peers, targets.begin(), &ShardTarget::address);
  messenger->SetPeers(std::move(targets));
  return BoundaryWiring{thread, std::move(messenger), /*wakes_thread=*/true};
}

absl::StatusOr<std::unique_ptr<Messenger>> ConnectByTcp(Member& member, const std::set<int>& ranks,
                                                        const ShardPlace& place) {
  ASSIGN_OR_RETURN(const OwnHost own, FindOwnHost(place));
  ASSIGN_OR_RETURN(const Socket listener, Socket::ListenOnHost(own.Listen().host));
  ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                   member.AllGather(Address{own.name, listener.local_port()}.ToString()));
  ASSIGN_OR_RETURN(const std::vector<std::string> secrets, member.AllGather(NewToken()));

  MeshPlan plan{.rank = member.welcome().index(),
                .own_address = place.interface.empty() ? "" : own.name,
                .secret = secrets.at(0),
                .timeout = absl::Seconds(member.welcome().timeout_seconds()),
                .interrupt = [&] { return member.health(); }};
  for (const int peer : ranks) {
    ASSIGN_OR_RETURN(plan.peers[peer], ParseAddress(addresses.at(peer)));
  }
  absl::StatusOr<std::map<int, Socket>> peers = ConnectMesh(plan, listener);
  if (peers.ok()) return MakeTcpMessenger(*std::move(peers));
  return absl::Status(peers.status().code(),
                      absl::StrCat(peers.status().message(), "; ", InterfaceAdvice()));
}

}  // namespace gradsync
