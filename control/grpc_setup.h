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
#include "control/access.h"
#include "control/address.h"

namespace gradsync {

// Acts as one of gRPC's environment variables would, unless the user or the host program has made
// that setting. It leaves the environment alone, and only counts before gRPC starts.
void SetGrpcDefault(const char* variable, std::string_view value);

// Every gRPC channel and server is made here, away from the defaults that suit a cluster badly:
// proxies, shared ports, shared connections, 4 MiB messages and slow reconnects.

// Under TLS, the server's certificate must have the name in `target`.
std::shared_ptr<grpc::Channel> Dial(const std::string& target, const Access& access,
                                    grpc::ChannelArguments arguments = {});

// A job's processes find each other by addresses that no certificate could list. So each has one
// for the name "gradsync".
std::shared_ptr<grpc::Channel> DialMember(const std::string& target, const Access& access,
                                          grpc::ChannelArguments arguments = {});

// What both ends of a stream of chunks set, to move large messages in few system calls.
inline constexpr auto kBulkArguments = std::to_array<std::pair<const char*, int>>({
    // Our own window bounds what is in flight; HTTP/2's would only add stalls and pings.
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 32 << 20},
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (16 << 20) - 1},
    {GRPC_ARG_MINIMAL_STACK, 1},
});

// DialMember, with those.
std::shared_ptr<grpc::Channel> DialForChunks(const std::string& target, const Access& access);

// In the metadata of such a stream: the rank that calls.
inline constexpr char kRankMetadata[] = "gradsync-rank";

// An abstract one, which leaves no file behind.
std::string NewUnixSocket();

struct ServeOptions {
  int most_message_bytes = 0;  // By default, enough for any chunk.
  bool reflection = false;
  std::string unix_socket;  // To listen on too.
};

// Starts `builder`'s server on `address`, and fills in the port if the system chose it.
// InvalidArgument for an address beyond loopback, unless `access` has a token.
absl::StatusOr<std::unique_ptr<grpc::Server>> Serve(grpc::ServerBuilder& builder, Address& address,
                                                    const Access& access,
                                                    const ServeOptions& options = {});

// Every call of ours shows the token, and every method of ours checks it before anything else. It
// is plain metadata, because gRPC's own authentication works only under TLS.
void ShowToken(const Access& access, grpc::ClientContext& call);
absl::Status CheckToken(const Access& access, const grpc::ServerContextBase& call);

// Checks the token and the method, and gives the rank that the call names.
absl::StatusOr<int> IdentifyCaller(const Access& access, const grpc::ServerContextBase& call,
                                   const std::string& method, const char* expected_method);

// Cancels what is still open, and returns once every handler has ended.
void ShutDown(grpc::Server& server);

// Both keep the chunk that a status carries.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_GRPC_SETUP_H_
