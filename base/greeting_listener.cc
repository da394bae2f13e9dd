#include "base/greeting_listener.h"

#include <optional>
#include <utility>

#include "base/status_macros.h"

namespace gradsync {

absl::StatusOr<std::vector<GreetingListener::Caller>> GreetingListener::Poll(
    absl::Duration timeout) {
  // With more silent callers than the expected ones and these, the oldest is closed.
  constexpr size_t kMostStrangers = 64;

  std::vector<pollfd> polled = {{listener_.fd(), POLLIN}};
  for (const Caller& caller : pending_) polled.push_back({caller.socket.fd(), POLLIN});
  AwaitAny(polled, timeout);
  ASSIGN_OR_RETURN(std::optional<Socket> accepted, listener_.Accept());
  if (accepted) pending_.push_back({*std::move(accepted)});

  std::vector<Caller> greeted;
  pending_.remove_if([&](Caller& caller) {
    const size_t missing = greeting_bytes_ - caller.greeting.size();
    if (!caller.socket.Append(caller.greeting, missing).ok()) return true;
    if (caller.greeting.size() < greeting_bytes_) return false;
    greeted.push_back(std::move(caller));
    return true;
  });
  if (pending_.size() > expected_callers_ + kMostStrangers) pending_.pop_front();
  return greeted;
}

}  // namespace gradsync
