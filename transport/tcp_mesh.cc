#include "transport/tcp_mesh.h"

#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/clock.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

// Beyond the peers and these, the caller that has been silent for longest makes room.
constexpr size_t kMostStrangers = 64;

// Of the same length for every rank.
std::string Greeting(const MeshPlan& plan) {
  return absl::StrFormat("%s%010d", plan.secret, plan.rank);
}

struct Caller {
  Socket socket;
  std::string greeting;
};

// Whether the caller has been dealt with.
bool Hear(const MeshPlan& plan, Caller& caller, std::map<int, Socket>& connected) {
  const size_t bytes = Greeting(plan).size();
  if (!caller.socket.Append(caller.greeting, bytes - caller.greeting.size()).ok()) return true;
  if (caller.greeting.size() < bytes) return false;
  std::string_view words = caller.greeting;
  if (int rank = 0; absl::ConsumePrefix(&words, plan.secret) && absl::SimpleAtoi(words, &rank) &&
                    plan.peers.contains(rank)) {
    connected.try_emplace(rank, std::move(caller.socket));
  }
  return true;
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

  std::list<Caller> callers;
  for (const auto& [peer, address] : plan.peers) {
    while (!connected.contains(peer)) {
      RETURN_IF_ERROR(plan.interrupt());
      if (Now() >= deadline) {
        return absl::DeadlineExceededError(
            absl::StrFormat("rank %d did not connect to port %d of rank %d", peer,
                            listener.local_port(), plan.rank));
      }
      std::vector<pollfd> polled = {{listener.fd(), POLLIN}};
      for (const Caller& caller : callers) polled.push_back({caller.socket.fd(), POLLIN});
      AwaitAny(polled, absl::Milliseconds(50));
      ASSIGN_OR_RETURN(std::optional<Socket> accepted, listener.Accept());
      if (accepted) callers.push_back({*std::move(accepted)});
      callers.remove_if([&](Caller& caller) { return Hear(plan, caller, connected); });
      if (callers.size() > plan.peers.size() + kMostStrangers) callers.pop_front();
    }
  }
  return connected;
}

}  // namespace gradsync
