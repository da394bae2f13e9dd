#include "base/accept_peers.h"

#include <algorithm>
#include <list>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace gradsync {

absl::Status AcceptPeers(const Socket& listener, const Handshake& handshake, size_t count,
                         absl::Time deadline, absl::FunctionRef<absl::Status()> interrupt,
                         std::map<int, Socket>& peers) {
  // With more silent callers than the expected ones and these, the oldest is closed.
  constexpr size_t kMostStrangers = 64;

  struct Caller {
    Socket socket;
    std::string greeting;
  };
  std::list<Caller> pending;  // The oldest first.
  while (peers.size() < count) {
    RETURN_IF_ERROR(interrupt());
    if (Now() >= deadline) break;
    std::vector<pollfd> polled = {{listener.fd(), POLLIN}};
    for (const Caller& caller : pending) polled.push_back({caller.socket.fd(), POLLIN});
    AwaitAny(polled, std::min(deadline - Now(), absl::Milliseconds(50)));
    absl::StatusOr<std::optional<Socket>> accepted = listener.Accept();
    if (!accepted.ok()) {
      return absl::UnavailableError(
          absl::StrCat(handshake.error_prefix, accepted.status().message()));
    }
    if (accepted->has_value()) pending.push_back({**std::move(accepted)});

    pending.remove_if([&](Caller& caller) {
      const size_t missing = handshake.greeting_bytes - caller.greeting.size();
      if (!caller.socket.Append(caller.greeting, missing).ok()) return true;
      if (caller.greeting.size() < handshake.greeting_bytes) return false;
      const std::optional<int> peer = handshake.identify(caller.greeting);
      if (peer && peers.size() < count && !peers.contains(*peer) &&
          caller.socket.WriteAll(handshake.reply, deadline).ok()) {
        peers[*peer] = std::move(caller.socket);
      }
      return true;
    });
    if (pending.size() > count + kMostStrangers) pending.pop_front();
  }
  return absl::OkStatus();
}

}  // namespace gradsync
