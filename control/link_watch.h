#ifndef GRADSYNC_CONTROL_LINK_WATCH_H_
#define GRADSYNC_CONTROL_LINK_WATCH_H_

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace gradsync {

// Finds the hosts that have stopped acknowledging what this process sends them. It asks the kernel,
// so it sees gRPC's connections and MPI's alike, and tells a dead link from a slow one or a slow
// peer: those still acknowledge.
class LinkWatch {
 public:
  // Looks at this process's TCP connections, `elapsed` after the last look. Gives the IPv4
  // addresses that have been resent to in vain for over `timeout`.
  std::vector<std::string> Look(absl::Duration elapsed, absl::Duration timeout);

 private:
  std::map<int, absl::Duration> resending_;  // By file descriptor.
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_LINK_WATCH_H_
