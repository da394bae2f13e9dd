#include "control/tracker/tracker.h"

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace gradsync {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
// Keeps a flood of new connections from starving the existing ones.
constexpr int kMostAcceptsAtOnce = 64;

}  // namespace

void Tracker::Serve(const std::function<bool()>& should_stop) {
  bool accepting = true;
  for (absl::Time last = Now(); !should_stop();) {
    std::vector<Connection> connections;
    std::vector<pollfd> polled;
    for (const auto& [connection, socket] : sockets_) {
      connections.push_back(connection);
      polled.push_back({socket.fd(), POLLIN});
    }
    // Without a descriptor to spare the listener stays readable, and we would spin.
    if (accepting) polled.push_back({listener_.fd(), POLLIN});
    AwaitAny(polled, kTick);
    for (size_t i = 0; i < connections.size(); ++i) {
      if (polled[i].revents != 0) Read(connections[i]);
    }
    const absl::Time now = Now();
    state_.Advance(now - std::exchange(last, now));
    accepting = AcceptSome();
  }
}

// These few bytes always fit the socket's buffer. A broken connection is noticed by the next read.
void Tracker::Send(Connection to, std::string_view bytes) {
  sockets_.at(to).Write(bytes).IgnoreError();
}

void Tracker::Read(Connection from) {
  const auto socket = sockets_.find(from);
  if (socket == sockets_.end()) return;
  std::string bytes;
  if (socket->second.Append(bytes, NodeClaim::kBytes).ok()) {
    state_.Receive(from, bytes);
  } else {
    state_.Closed(from);
  }
}

bool Tracker::AcceptSome() {
  for (int i = 0; i < kMostAcceptsAtOnce; ++i) {
    absl::StatusOr<std::optional<Socket>> accepted = listener_.Accept();
    if (!accepted.ok() || !accepted->has_value()) return accepted.ok();
    const Connection connection = next_connection_++;
    const Socket& socket = sockets_[connection] = **std::move(accepted);
    state_.Opened(connection, socket.remote(), socket.local());
    Read(connection);
  }
  return true;
}

}  // namespace gradsync
