#ifndef GRADSYNC_SERVICE_RPC_SERVER_H_
#define GRADSYNC_SERVICE_RPC_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "control/access.h"
#include "service/job_queue.h"

namespace gradsync {

// Offers a queue as the API of proto/service.proto, with gRPC's health check and reflection.
class RpcServer {
 public:
  // `queue` must outlive it.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Address listen, JobQueue& queue,
                                                          Access access = {});

  // Gives the calls that are open a moment to end.
  virtual ~RpcServer() = default;

  // The address with the port that was bound.
  virtual const Address& address() const = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_SERVICE_RPC_SERVER_H_
