#include "control/grpc_setup.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <random>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "core/chunk.h"

namespace gradsync {
namespace {

constexpr int kMaxMessageBytes = kMaxChunkBytes + 1024;

constexpr char kTokenMetadata[] = "authorization";
constexpr std::string_view kBearer = "Bearer ";

std::shared_ptr<grpc::ChannelCredentials> ClientCredentials(const Access& access) {
  if (!access.tls) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({access.tls->ca, access.tls->key, access.tls->certificate});
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ServerCredentials(const Access& access) {
  if (!access.tls) return grpc::InsecureServerCredentials();
  const Access::Tls& tls = *access.tls;
  if (tls.certificate.empty()) {
    return InvalidArgument("to listen under TLS, give --tls-cert and --tls-key");
  }
  grpc::SslServerCredentialsOptions options(
      tls.client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_ca;
  options.pem_key_cert_pairs = {{tls.key, tls.certificate}};
  return grpc::SslServerCredentials(options);
}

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

void SetGrpcDefault(const char* variable, std::string_view value) {
  // gRPC has an Abseil flag for each of its variables, and the flag outranks the variable.
  absl::CommandLineFlag* flag = absl::FindCommandLineFlag(absl::AsciiStrToLower(variable));
  if (flag == nullptr || std::getenv(variable) != nullptr) return;
  std::string error;
  if (flag->CurrentValue() == flag->DefaultValue()) flag->ParseFrom(value, &error);
}

std::shared_ptr<grpc::Channel> Dial(const std::string& target, const Access& access,
                                    grpc::ChannelArguments arguments) {
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They would keep a copy of what was sent.
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  return grpc::CreateCustomChannel(target, ClientCredentials(access), arguments);
}

std::shared_ptr<grpc::Channel> DialMember(const std::string& target, const Access& access,
                                          grpc::ChannelArguments arguments) {
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "gradsync");
  return Dial(target, access, arguments);
}

std::shared_ptr<grpc::Channel> DialForChunks(const std::string& target, const Access& access) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kBulkArguments) arguments.SetInt(name, value);
  return DialMember(target, access, arguments);
}

std::string NewUnixSocket() {
  std::random_device random;
  return absl::StrFormat("unix-abstract:gradsync-%08x%08x", random(), random());
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Serve(grpc::ServerBuilder& builder, Address& address,
                                                    const Access& access,
                                                    const ServeOptions& options) {
  if (access.token.empty() && !IsLoopback(address.host) && !address.host.starts_with(kUnixPrefix)) {
    return InvalidArgument("no port opens beyond loopback without a token: to listen on ",
                           address.ToString(), ", give --token-file or set ", kTokenVariable);
  }
  ASSIGN_OR_RETURN(const auto credentials, ServerCredentials(access));
  int port = 0;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(options.most_message_bytes > 0 ? options.most_message_bytes
                                                                  : kMaxMessageBytes);
  if (!options.reflection) builder.SetOption(std::make_unique<WithoutReflection>());
  builder.AddListeningPort(address.ToString(), credentials, &port);
  if (!options.unix_socket.empty()) builder.AddListeningPort(options.unix_socket, credentials);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr || port == 0) return absl::UnavailableError(CannotListen(address));
  address.port = port;
  return server;
}

void AttachToken(const Access& access, grpc::ClientContext& call) {
  if (!access.token.empty()) call.AddMetadata(kTokenMetadata, absl::StrCat(kBearer, access.token));
}

absl::Status CheckToken(const Access& access, const grpc::ServerContextBase& call) {
  const auto found = call.client_metadata().find(kTokenMetadata);
  if (found == call.client_metadata().end()) {
    if (access.token.empty()) return absl::OkStatus();
    return absl::UnauthenticatedError(
        absl::StrCat("a token is needed: give --token-file or set ", kTokenVariable));
  }
  if (access.token.empty()) return absl::UnauthenticatedError("it has no token, so give none");
  const std::string_view shown(found->second.data(), found->second.size());
  if (absl::StartsWithIgnoreCase(shown, kBearer) &&
      SameToken(shown.substr(kBearer.size()), access.token)) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("the token is wrong");
}

absl::StatusOr<int> IdentifyCaller(const Access& access, const grpc::ServerContextBase& call,
                                   const std::string& method, const char* expected_method) {
  RETURN_IF_ERROR(CheckToken(access, call));
  if (method != expected_method) return absl::UnimplementedError(method);
  const auto named = call.client_metadata().find(kRankMetadata);
  int rank = 0;
  if (named == call.client_metadata().end() ||
      !absl::SimpleAtoi({named->second.data(), named->second.size()}, &rank)) {
    return InvalidArgument("the stream does not name its rank");
  }
  return rank;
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
