#ifndef GRADSYNC_TRANSPORT_TCP_MESH_H_
#define GRADSYNC_TRANSPORT_TCP_MESH_H_

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "base/socket.h"

namespace gradsync {

// What a rank needs to connect to its peers, all of which listen already.
struct MeshPlan {
  int rank = 0;
  std::string own_address;  // The address to connect from. If empty, the routing table picks it.
  std::map<int, Address> peers;  // Each of them lists this rank as a peer too.
  std::string secret;            // The same on every rank.
  absl::Duration timeout;
  std::function<absl::Status()> interrupt;  // Polled while waiting. An error ends the wait.
};

// Connects to the lower ranks and accepts the higher ones, ignoring any caller that lacks the
// secret. Returns one connection for each peer, by rank.
absl::StatusOr<std::map<int, Socket>> ConnectMesh(const MeshPlan& plan, const Socket& listener);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_TCP_MESH_H_
