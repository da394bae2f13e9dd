#include "runtime/tcp_peers.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "control/interfaces.h"
#include "core/status_macros.h"
#include "transport/tcp_mesh.h"
#include "transport/tcp_messenger.h"

namespace gradsync {

absl::StatusOr<std::unique_ptr<Messenger>> ConnectByTcp(Member& member, const std::set<int>& ranks,
                                                        const ShardPlace& place) {
  ASSIGN_OR_RETURN(const OwnHost own, FindOwnHost(place));
  ASSIGN_OR_RETURN(const Socket listener, Socket::ListenOnHost(own.Listen().host));
  ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                   member.Gather(Address{own.name, listener.local_port()}.ToString()));
  ASSIGN_OR_RETURN(const std::vector<std::string> secrets, member.Gather(NewToken()));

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
