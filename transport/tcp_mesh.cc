#include "transport/tcp_mesh.h"

#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/accept_peers.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

// Every rank's greeting has the same length.
std::string Greeting(const MeshPlan& plan) {
  return absl::StrFormat("%s%010d", plan.secret, plan.rank);
}

// Returns the peer that sent `greeting`, if it has the secret.
std::optional<int> PeerThatSent(std::string_view greeting, const MeshPlan& plan) {
  int rank = 0;
  const bool is_peer = absl::ConsumePrefix(&greeting, plan.secret) &&
                       absl::SimpleAtoi(greeting, &rank) && plan.peers.contains(rank);
  return is_peer ? std::optional(rank) : std::nullopt;
}

}  // namespace

absl::StatusOr<std::map<int, Socket>> ConnectMesh(const MeshPlan& plan, const Socket& listener) {
  const absl::Time deadline = Now() + plan.timeout;
  std::map<int, Socket> connected;
  for (const auto& [peer, address] : plan.peers) {
    if (peer > plan.rank) break;
    absl::StatusOr<Socket> socket =
        Socket::ConnectToHost(address.host, address.port, plan.own_address, deadline);
    const absl::Status sent =
        socket.ok() ? socket->WriteAll(Greeting(plan), deadline) : socket.status();
    if (!sent.ok()) {
      return absl::UnavailableError(absl::StrFormat("cannot reach rank %d at %s, port %d: %s", peer,
                                                    address.host, address.port, sent.message()));
    }
    connected[peer] = *std::move(socket);
  }

  const Handshake handshake{
      .greeting_bytes = Greeting(plan).size(),
      .identify = [&](std::string_view greeting) { return PeerThatSent(greeting, plan); }};
  RETURN_IF_ERROR(
      AcceptPeers(listener, handshake, plan.peers.size(), deadline, plan.interrupt, connected));
  for (const auto& [peer, address] : plan.peers) {
    if (connected.contains(peer)) continue;
    return absl::DeadlineExceededError(absl::StrFormat(
        "rank %d did not connect to port %d of rank %d", peer, listener.local_port(), plan.rank));
  }
  return connected;
}

}  // namespace gradsync
