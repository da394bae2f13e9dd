#ifndef GRADSYNC_BASE_GREETING_LISTENER_H_
#define GRADSYNC_BASE_GREETING_LISTENER_H_

#include <cstddef>
#include <list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/socket.h"

namespace gradsync {

// Accepts connections, and reads a greeting of a fixed size from each. Callers that stay silent,
// such as port scanners, can neither block it nor use up the process's descriptors.
class GreetingListener {
 public:
  struct Caller {
    Socket socket;
    std::string greeting;
  };

  // `listener` must outlive this. `expected_callers` is how many real peers will connect.
  GreetingListener(const Socket& listener, size_t greeting_bytes, size_t expected_callers)
      : listener_(listener), greeting_bytes_(greeting_bytes), expected_callers_(expected_callers) {}

  // Waits for up to `timeout`, and returns the callers whose greetings have become complete, which
  // may be none. Fails only if this process is out of descriptors or memory.
  absl::StatusOr<std::vector<Caller>> Poll(absl::Duration timeout);

 private:
  const Socket& listener_;
  const size_t greeting_bytes_;
  const size_t expected_callers_;
  std::list<Caller> pending_;  // The oldest first.
};

}  // namespace gradsync

#endif  // GRADSYNC_BASE_GREETING_LISTENER_H_
