#ifndef GRADSYNC_TRANSPORT_GRPC_MESSENGER_H_
#define GRADSYNC_TRANSPORT_GRPC_MESSENGER_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "control/access.h"
#include "transport/messenger.h"

namespace gradsync {

// Messages over gRPC. Each worker runs a server, and opens a stream to a peer when it first has
// something for it. A gRPC message is one or more StreamFrames, each with its payload.
class GrpcMessenger : public Messenger {
 public:
  // `wake` is called on any thread when a poll would find something.
  static absl::StatusOr<std::unique_ptr<GrpcMessenger>> Listen(int rank, Address listen,
                                                               const Access& access,
                                                               std::function<void()> wake);

  virtual const Address& address() const = 0;
  virtual const std::string& unix_socket() const = 0;

  // Sets each rank's gRPC target. Call it before the first Send.
  virtual void SetPeers(std::vector<std::string> targets) = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_GRPC_MESSENGER_H_
