#ifndef GRADSYNC_CONTROL_LINK_WATCH_H_
#define GRADSYNC_CONTROL_LINK_WATCH_H_

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace gradsync {

// What the kernel knows of this process's TCP connections, gRPC's and MPI's alike.

// Finds the hosts that have stopped acknowledging what this process sends them. That tells a dead
// link from a slow one or a slow peer: those still acknowledge.
class LinkWatch {
 public:
  // `elapsed` is the time since the last call. Twice a second, gives the addresses that have been
  // resent to in vain for over `timeout`.
  std::vector<std::string> Look(absl::Duration elapsed, absl::Duration timeout);

 private:
  absl::Duration since_look_;
  std::map<int, absl::Duration> resending_;  // By file descriptor.
};

struct Sending {
  std::string address;
  int64_t bytes = 0;    // That were acknowledged.
  absl::Duration busy;  // With bytes on their way, or waiting for the link.
};

// What each open connection has sent so far, by file descriptor.
std::map<int, Sending> SendingSoFar();

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_LINK_WATCH_H_
