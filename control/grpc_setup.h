#ifndef GRADSYNC_CONTROL_GRPC_SETUP_H_
#define GRADSYNC_CONTROL_GRPC_SETUP_H_

#include <grpcpp/channel.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/channel_arguments.h>

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "control/access.h"

namespace gradsync {

// Has the effect of setting one of gRPC's environment variables, unless the user or the host
// program has made that setting. It does not change the environment, and works only before gRPC
// starts.
void SetGrpcDefault(const char* variable, std::string_view value);

// Every gRPC channel and server is made here, to override the defaults that suit a cluster badly:
// proxies, shared ports, shared connections, a limit of 4 MiB on messages, and slow reconnects.

// Under TLS, the server's certificate must have the name in `target`.
std::shared_ptr<grpc::Channel> Dial(const std::string& target, const Access& access,
                                    grpc::ChannelArguments arguments = {});

// Dials another process of the job. Processes find each other by addresses that no certificate
// could list, so under TLS each has a certificate for the name "gradsync".
std::shared_ptr<grpc::Channel> DialMember(const std::string& target, const Access& access,
                                          grpc::ChannelArguments arguments = {});

// The arguments that both ends of a stream of chunks set, to move large messages in few system
// calls.
inline constexpr auto kBulkArguments = std::to_array<std::pair<const char*, int>>({
    // Our own window bounds what is in flight; HTTP/2's would only add stalls and pings.
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 32 << 20},
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (16 << 20) - 1},
    {GRPC_ARG_MINIMAL_STACK, 1},
});

// DialMember with kBulkArguments.
std::shared_ptr<grpc::Channel> DialForChunks(const std::string& target, const Access& access);

// The metadata key under which a stream of chunks names the calling rank.
inline constexpr char kRankMetadata[] = "gradsync-rank";

// Returns the target of a new abstract Unix socket, which leaves no file behind.
std::string NewUnixSocket();

struct ServeOptions {
  int most_message_bytes = 0;  // By default, enough for any chunk.
  bool reflection = false;
  std::string unix_socket;  // If set, the server listens here too.
};

// Starts `builder`'s server on `address`, and fills in the port if the system chose it.
// InvalidArgument for an address beyond loopback, unless `access` has a token.
absl::StatusOr<std::unique_ptr<grpc::Server>> Serve(grpc::ServerBuilder& builder, Address& address,
                                                    const Access& access,
                                                    const ServeOptions& options = {});

// Every client call attaches the token, and every server method checks it first. The token is plain
// metadata, because gRPC's own call credentials work only under TLS.
void AttachToken(const Access& access, grpc::ClientContext& call);
absl::Status CheckToken(const Access& access, const grpc::ServerContextBase& call);

// Checks the token and the method, and gives the rank that the call names.
absl::StatusOr<int> IdentifyCaller(const Access& access, const grpc::ServerContextBase& call,
                                   const std::string& method, const char* expected_method);

// Cancels what is still open, and returns once every handler has ended.
void ShutDown(grpc::Server& server);

// Both preserve the chunk id that WithChunk attached to the status.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_GRPC_SETUP_H_
