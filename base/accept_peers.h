#ifndef GRADSYNC_BASE_ACCEPT_PEERS_H_
#define GRADSYNC_BASE_ACCEPT_PEERS_H_

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/socket.h"

namespace gradsync {

// How peers introduce themselves: each sends a greeting of a fixed size.
struct Handshake {
  size_t greeting_bytes = 0;
  // Returns the number of the peer that sent `greeting`, or nothing for a stranger.
  std::function<std::optional<int>(std::string_view greeting)> identify;
  std::string reply;         // Sent to each peer that is admitted.
  std::string error_prefix;  // For the error that this process is out of descriptors or memory.
};

// Accepts connections into `peers`, by their numbers, until it has `count`. Callers that stay
// silent, such as port scanners, can neither block it nor use up the process's descriptors. It ends
// with any error from `interrupt`, which it calls regularly. At the deadline it returns OK, and
// leaves it to the caller to say who is missing.
absl::Status AcceptPeers(const Socket& listener, const Handshake& handshake, size_t count,
                         absl::Time deadline, absl::FunctionRef<absl::Status()> interrupt,
                         std::map<int, Socket>& peers);

}  // namespace gradsync

#endif  // GRADSYNC_BASE_ACCEPT_PEERS_H_
