#ifndef GRADSYNC_TRANSPORT_TCP_MESH_H_
#define GRADSYNC_TRANSPORT_TCP_MESH_H_

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "control/address.h"
#include "control/socket.h"

namespace gradsync {

// What a rank needs to connect to its peers, all of which listen already.
struct MeshPlan {
  int rank = 0;
  std::string own_address;       // To connect from. If it is empty, the route chooses.
  std::map<int, Address> peers;  // Each has this rank among its own.
  std::string secret;            // The same on every rank.
  absl::Duration timeout;
  std::function<absl::Status()> interrupt;  // Asked while waiting. An error ends the wait.
};

// Calls the lower ranks and accepts the higher, passing over any caller that lacks the secret.
// Gives one connection to each peer, by rank.
absl::StatusOr<std::map<int, Socket>> ConnectMesh(const MeshPlan& plan, const Socket& listener);

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_TCP_MESH_H_
