#ifndef GRADSYNC_CONTROL_TRACKER_CLIENT_H_
#define GRADSYNC_CONTROL_TRACKER_CLIENT_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "base/socket.h"
#include "control/tracker/protocol.h"

namespace gradsync {

// What a tracker tells a client about its place in the tree. The neighbours' ranks are not
// included.
struct TreePlace {
  std::optional<Endpoint> parent;
  int children = 0;
  Socket listener;  // Open if there are children, who will connect to it.
};

// Registers with the tracker, and waits up to `timeout` for the tracker to start and for all ranks
// to register. The children will connect to `own_ip`, or if that is 0 to our address on the route
// to the tracker.
absl::StatusOr<TreePlace> AskTracker(const Address& tracker, const NodeClaim& claim,
                                     uint32_t own_ip, absl::Duration timeout);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_TRACKER_CLIENT_H_
