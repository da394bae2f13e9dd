#include "control/grpc_setup.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <chrono>
#include <cstring>
#include <optional>

#include "absl/strings/str_cat.h"
#include "core/chunk.h"

namespace gradsync {
namespace {

constexpr int kMaxMessageBytes = kMaxChunkBytes + 1024;

// Merely linking gRPC's reflection adds it to every server, with polling threads of its own.
class WithoutReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments*) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins,
                  [](const auto& plugin) { return plugin->name() == "proto_server_reflection"; });
  }
};

}  // namespace

std::shared_ptr<grpc::Channel> Dial(const std::string& target, grpc::ChannelArguments arguments) {
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They would keep a copy of what was sent.
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Serve(grpc::ServerBuilder& builder, Address& address,
                                                    const ServeOptions& options) {
  int port = 0;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(options.most_message_bytes > 0 ? options.most_message_bytes
                                                                  : kMaxMessageBytes);
  if (!options.reflection) builder.SetOption(std::make_unique<WithoutReflection>());
  builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr || port == 0) return absl::UnavailableError(CannotListen(address));
  address.port = port;
  return server;
}

void ShutDown(grpc::Server& server) { server.Shutdown(std::chrono::system_clock::now()); }

grpc::Status ToGrpc(const absl::Status& status) {
  std::string details;
  if (const std::optional<ChunkId> id = ChunkOf(status)) {
    details.assign(reinterpret_cast<const char*>(&*id), sizeof(*id));
  }
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message()), details};
}

absl::Status FromGrpc(const grpc::Status& status) {
  absl::Status result(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  ChunkId id;
  if (status.error_details().size() != sizeof(id)) return result;
  std::memcpy(&id, status.error_details().data(), sizeof(id));
  return WithChunk(result, id);
}

}  // namespace gradsync
