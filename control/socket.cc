#include "control/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/clock.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

absl::Status ErrorOf(int number) {
  return absl::UnavailableError(std::generic_category().message(number));
}

absl::StatusOr<size_t> Moved(ssize_t result) {
  if (result >= 0) return result;
  if (errno == EAGAIN || errno == EINTR) return 0;
  return ErrorOf(errno);
}

void Set(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof(value));
}

// Small messages are all urgent. The probes keep firewalls from forgetting an idle connection, and
// end one whose other host has vanished.
void Tune(int fd) {
  Set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  Set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  Set(fd, IPPROTO_TCP, TCP_KEEPIDLE, /*value=*/60);
}

// Calls bind or connect.
int CallWith(decltype(&connect) call, int fd, Endpoint endpoint) {
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(endpoint.port), .sin_addr = {htonl(endpoint.ip)}};
  return call(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

// Calls getsockname or getpeername.
Endpoint AskFor(decltype(&getsockname) call, int fd) {
  sockaddr_in address{};
  socklen_t length = sizeof(address);
  call(fd, reinterpret_cast<sockaddr*>(&address), &length);
  return {ntohl(address.sin_addr.s_addr), ntohs(address.sin_port)};
}

// An IPv4 or IPv6 address with a port.
struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
};

// At least one, and those of IPv4 first.
absl::StatusOr<std::vector<SocketAddress>> AddressesOf(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &found)) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", host, "' has no address: ", gai_strerror(error)));
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    address.length = each->ai_addrlen;
    std::memcpy(&address.storage, each->ai_addr, each->ai_addrlen);
  }
  freeaddrinfo(found);
  std::ranges::stable_partition(addresses,
                                [](const SocketAddress& each) { return each.family() == AF_INET; });
  return addresses;
}

}  // namespace

absl::StatusOr<Endpoint> Resolve(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", host, "' has no IPv4 address: ", gai_strerror(error)));
  }
  const uint32_t ip = ntohl(reinterpret_cast<sockaddr_in*>(found->ai_addr)->sin_addr.s_addr);
  freeaddrinfo(found);
  return Endpoint{ip, port};
}

absl::StatusOr<Socket> Socket::Listen(Endpoint endpoint) {
  Socket listener(socket(AF_INET, SOCK_STREAM | kFlags, 0));
  if (!listener.is_open()) return ErrorOf(errno);
  if (endpoint.port != 0) Set(listener.fd_, SOL_SOCKET, SO_REUSEADDR, 1);
  if (CallWith(bind, listener.fd_, endpoint) != 0 || listen(listener.fd_, SOMAXCONN) != 0) {
    return ErrorOf(errno);
  }
  return listener;
}

absl::StatusOr<Socket> Socket::Connect(Endpoint to, uint32_t from_ip, absl::Time deadline) {
  Socket own(socket(AF_INET, SOCK_STREAM | kFlags, 0));
  if (!own.is_open() || (from_ip != 0 && CallWith(bind, own.fd_, {from_ip}) != 0) ||
      (CallWith(connect, own.fd_, to) != 0 && errno != EINPROGRESS)) {
    return ErrorOf(errno);
  }
  RETURN_IF_ERROR(own.FinishConnecting(deadline));
  return own;
}

absl::StatusOr<Socket> Socket::ListenOnHost(const std::string& host) {
  ASSIGN_OR_RETURN(std::vector<SocketAddress> addresses, AddressesOf(host, /*port=*/0));
  SocketAddress& address = addresses.front();
  Socket listener(socket(address.family(), SOCK_STREAM | kFlags, 0));
  // A kernel may lack IPv6.
  if (!listener.is_open() && host == "::") return Listen({});
  if (!listener.is_open()) return ErrorOf(errno);
  if (address.family() == AF_INET6) Set(listener.fd_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.fd_, address.get(), address.length) != 0 ||
      listen(listener.fd_, SOMAXCONN) != 0) {
    return ErrorOf(errno);
  }
  return listener;
}

absl::StatusOr<Socket> Socket::ConnectToHost(const std::string& host, uint16_t port,
                                             const std::string& from_host, absl::Time deadline) {
  ASSIGN_OR_RETURN(std::vector<SocketAddress> addresses, AddressesOf(host, port));
  std::optional<SocketAddress> from;
  if (!from_host.empty()) {
    ASSIGN_OR_RETURN(const std::vector<SocketAddress> ours, AddressesOf(from_host, /*port=*/0));
    from = ours.front();
  }
  absl::Status first_error;
  for (SocketAddress& to : addresses) {
    Socket own(socket(to.family(), SOCK_STREAM | kFlags, 0));
    const bool binds = from && from->family() == to.family();
    const bool started = own.is_open() &&
                         (!binds || bind(own.fd_, from->get(), from->length) == 0) &&
                         (connect(own.fd_, to.get(), to.length) == 0 || errno == EINPROGRESS);
    const absl::Status status = started ? own.FinishConnecting(deadline) : ErrorOf(errno);
    if (status.ok()) return own;
    first_error.Update(status);
  }
  return first_error;
}

absl::Status Socket::FinishConnecting(absl::Time deadline) const {
  RETURN_IF_ERROR(Await(POLLOUT, deadline));
  int error = 0;
  socklen_t length = sizeof(error);
  getsockopt(fd_, SOL_SOCKET, SO_ERROR, &error, &length);
  if (error != 0) return ErrorOf(error);
  Tune(fd_);
  return absl::OkStatus();
}

absl::StatusOr<std::pair<Socket, Socket>> Socket::Pair() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM | kFlags, 0, fds.data()) != 0) return ErrorOf(errno);
  return std::pair(Socket(fds[0]), Socket(fds[1]));
}

Socket::~Socket() {
  if (is_open()) close(fd_);
}

uint16_t Socket::local_port() const {
  // Both families have the port in the same place.
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return local().port;
}

Endpoint Socket::local() const { return AskFor(getsockname, fd_); }
Endpoint Socket::remote() const { return AskFor(getpeername, fd_); }

absl::StatusOr<std::optional<Socket>> Socket::Accept() const {
  Socket accepted(accept4(fd_, nullptr, nullptr, kFlags));
  if (accepted.is_open()) {
    Tune(accepted.fd_);
    return std::optional(std::move(accepted));
  }
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
    return ErrorOf(errno);
  }
  // Any other error is that of a caller who has gone again.
  return std::nullopt;
}

absl::StatusOr<size_t> Socket::Read(std::span<std::byte> space) const {
  const ssize_t result = recv(fd_, space.data(), space.size(), 0);
  if (result == 0) return absl::UnavailableError("the connection was closed");
  return Moved(result);
}

absl::StatusOr<size_t> Socket::Append(std::string& text, size_t most_bytes) const {
  const size_t had = text.size();
  text.resize(had + most_bytes);
  absl::StatusOr<size_t> count = Read(std::as_writable_bytes(std::span(text).subspan(had)));
  text.resize(had + count.value_or(0));
  return count;
}

absl::StatusOr<size_t> Socket::Write(std::span<const iovec> pieces) const {
  const msghdr message{.msg_iov = const_cast<iovec*>(pieces.data()), .msg_iovlen = pieces.size()};
  return Moved(sendmsg(fd_, &message, MSG_NOSIGNAL));
}

absl::StatusOr<size_t> Socket::Write(std::string_view bytes) const {
  return Moved(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

absl::StatusOr<std::string> Socket::ReadAll(size_t bytes, absl::Time deadline) const {
  std::string text;
  while (text.size() < bytes) {
    RETURN_IF_ERROR(Await(POLLIN, deadline));
    RETURN_IF_ERROR(Append(text, bytes - text.size()).status());
  }
  return text;
}

absl::Status Socket::WriteAll(std::string_view bytes, absl::Time deadline) const {
  while (!bytes.empty()) {
    RETURN_IF_ERROR(Await(POLLOUT, deadline));
    ASSIGN_OR_RETURN(const size_t count, Write(bytes));
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

void Socket::EndWrites() const { shutdown(fd_, SHUT_WR); }

absl::Status Socket::Await(short events, absl::Time deadline) const {
  pollfd own{fd_, events};
  do {
    AwaitAny({&own, 1}, deadline - Now());
    if (own.revents != 0) return absl::OkStatus();
  } while (Now() < deadline);
  return absl::DeadlineExceededError("there was no answer in time");
}

void AwaitAny(std::span<pollfd> sockets, absl::Duration timeout) {
  const timespec span = absl::ToTimespec(std::clamp(timeout, absl::ZeroDuration(), absl::Hours(1)));
  ppoll(sockets.data(), sockets.size(), &span, nullptr);
}

}  // namespace gradsync
