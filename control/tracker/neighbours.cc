#include "control/tracker/neighbours.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/accept_peers.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

// The number changes with the format of what follows.
constexpr std::string_view kGreetingTag = "gradsync-tree-02";
constexpr size_t kGreetingBytes = kGreetingTag.size() + NodeClaim::kBytes;

std::string GreetingOf(const NodeClaim& own) { return absl::StrCat(kGreetingTag, own.Encode()); }

// Returns the rank that sent `greeting`, if it is another rank of this job.
std::optional<int> SenderOf(std::string_view greeting, const NodeClaim& own) {
  if (!absl::ConsumePrefix(&greeting, kGreetingTag)) return std::nullopt;
  const NodeClaim claim = NodeClaim::Decode(greeting);
  if (claim.job_id != own.job_id || claim.total != own.total || claim.node >= own.total ||
      claim.node == own.node) {
    return std::nullopt;
  }
  return static_cast<int>(claim.node);
}

// An error gives only the cause.
absl::StatusOr<ParentConnection> GreetParent(const NodeClaim& own, Endpoint parent, uint32_t own_ip,
                                             absl::Time deadline) {
  ASSIGN_OR_RETURN(Socket socket, Socket::Connect(parent, own_ip, deadline));
  RETURN_IF_ERROR(socket.WriteAll(GreetingOf(own), deadline));
  const absl::StatusOr<std::string> reply =
      socket.ReadAll(kGreetingBytes + Invitation::kBytes, deadline);
  if (absl::IsDeadlineExceeded(reply.status())) return absl::UnavailableError("it does not answer");
  RETURN_IF_ERROR(reply.status());
  const std::optional<int> rank = SenderOf(*reply, own);
  std::optional<Invitation> invitation = Invitation::Decode(reply->substr(kGreetingBytes), parent);
  if (!rank || !invitation) return absl::UnavailableError("it is no gradsync rank of this job");
  return ParentConnection{*rank, std::move(socket), *std::move(invitation)};
}

absl::Status MissingChild(const NodeClaim& own, Endpoint listening) {
  return absl::DeadlineExceededError(absl::StrFormat(
      "a child of rank %d did not connect to %s: it died, cannot reach that port, or is no "
      "gradsync rank%s",
      own.node, listening.ToString(),
      listening.is_loopback()
          ? "; if the job has other hosts, give this rank the tracker's host name"
          : ""));
}

}  // namespace

std::string Invitation::Encode() const {
  std::string bytes = absl::StrCat(EncodeEndpoint(coordinator), token, root_name);
  bytes.resize(kBytes);
  return bytes;
}

std::optional<Invitation> Invitation::Decode(std::string_view bytes, Endpoint sender) {
  const std::string_view name = bytes.substr(kEndpointBytes + kTokenBytes);
  Invitation invitation{DecodeEndpoint(bytes),
                        std::string(bytes.substr(kEndpointBytes, kTokenBytes)),
                        std::string(name.substr(0, name.find('\0')))};
  if (!std::ranges::all_of(invitation.token, absl::ascii_isxdigit)) return std::nullopt;
  // Both of these mean that the coordinator is on the sender's host, which we know by its address.
  Endpoint& endpoint = invitation.coordinator;
  if (endpoint.ip == 0 || (endpoint.is_loopback() && !sender.is_loopback()))
    endpoint.ip = sender.ip;
  return invitation;
}

absl::StatusOr<ParentConnection> ConnectToParent(const NodeClaim& own, Endpoint parent,
                                                 uint32_t own_ip, absl::Time deadline) {
  absl::StatusOr<ParentConnection> connection = GreetParent(own, parent, own_ip, deadline);
  if (connection.ok()) return connection;
  return absl::UnavailableError(absl::StrFormat("rank %d cannot join its parent at %s: %s",
                                                own.node, parent.ToString(),
                                                connection.status().message()));
}

absl::StatusOr<std::map<int, Socket>> AcceptChildren(const NodeClaim& own, const TreePlace& place,
                                                     const Invitation& invitation,
                                                     absl::Time deadline,
                                                     absl::FunctionRef<absl::Status()> interrupt) {
  const Handshake handshake{
      .greeting_bytes = kGreetingBytes,
      .identify = [&](std::string_view greeting) { return SenderOf(greeting, own); },
      .reply = GreetingOf(own) + invitation.Encode(),
      .error_prefix = absl::StrFormat("rank %d cannot accept its children: ", own.node)};
  std::map<int, Socket> children;
  RETURN_IF_ERROR(
      AcceptPeers(place.listener, handshake, place.children, deadline, interrupt, children));
  if (std::ssize(children) < place.children) return MissingChild(own, place.listener.local());
  return children;
}

}  // namespace gradsync
