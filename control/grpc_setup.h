#ifndef GRADSYNC_CONTROL_GRPC_SETUP_H_
#define GRADSYNC_CONTROL_GRPC_SETUP_H_

#include <grpcpp/channel.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/channel_arguments.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "control/address.h"

namespace gradsync {

// Every gRPC channel and server of a job is made here, away from the defaults that suit a cluster
// badly: proxies, shared ports, shared connections, 4 MiB messages and slow reconnects.

std::shared_ptr<grpc::Channel> Dial(const std::string& target,
                                    grpc::ChannelArguments arguments = {});

struct ServeOptions {
  int most_message_bytes = 0;  // By default, enough for any chunk.
  bool reflection = false;
};

// Starts `builder`'s server on `address`, and fills in the port if the system chose it.
absl::StatusOr<std::unique_ptr<grpc::Server>> Serve(grpc::ServerBuilder& builder, Address& address,
                                                    const ServeOptions& options = {});

// Cancels what is still open, and returns once every handler has ended.
void ShutDown(grpc::Server& server);

// Both keep the chunk that a status carries.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_GRPC_SETUP_H_
