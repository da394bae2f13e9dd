#include "runtime/grpc_peers.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/status_macros.h"
#include "runtime/layout_exchange.h"
#include "transport/grpc_messenger.h"

namespace gradsync {

absl::StatusOr<ExchangeWiring> ConnectByGrpc(Member& member, const ShardPlace& place,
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
  return ExchangeWiring{thread, std::move(messenger), /*wakes_thread=*/true};
}

}  // namespace gradsync
