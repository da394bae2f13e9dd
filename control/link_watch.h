#ifndef GRADSYNC_CONTROL_LINK_WATCH_H_
#define GRADSYNC_CONTROL_LINK_WATCH_H_

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace gradsync {

// Reads the kernel's state of all of this process's TCP connections, including gRPC's and MPI's.

// Finds hosts that have stopped acknowledging what this process sends them. That distinguishes a
// dead link from a slow link or a slow peer, which still acknowledge.
class LinkWatch {
 public:
  // Returns the addresses whose retransmissions have gone unacknowledged for more than `timeout`.
  // `elapsed` is the time since the last call. It checks at most twice a second, and otherwise
  // returns nothing.
  std::vector<std::string> Look(absl::Duration elapsed, absl::Duration timeout);

 private:
  absl::Duration since_look_;
  std::map<int, absl::Duration> resending_;  // By file descriptor.
};

struct TcpSendStats {
  std::string address;
  int64_t bytes = 0;    // Acknowledged by the peer.
  absl::Duration busy;  // Time with bytes in flight or waiting for the link.
};

// What each open connection has sent so far, by file descriptor.
std::map<int, TcpSendStats> ReadTcpSendStats();

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_LINK_WATCH_H_
