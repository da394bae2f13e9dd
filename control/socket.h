#ifndef GRADSYNC_CONTROL_SOCKET_H_
#define GRADSYNC_CONTROL_SOCKET_H_

#include <poll.h>
#include <sys/uio.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "control/endpoint.h"

namespace gradsync {

// The first IPv4 address of a host that is given by name or number.
absl::StatusOr<Endpoint> Resolve(const std::string& host, uint16_t port);

// Owns a stream socket, which raises no SIGPIPE and is not inherited. Only the methods that take a
// deadline block. Errors give the cause alone: the caller knows who is at the other end.
class Socket {
 public:
  // With port 0 the system chooses one.
  static absl::StatusOr<Socket> Listen(Endpoint endpoint);
  // With `from_ip` 0 the route chooses our address.
  static absl::StatusOr<Socket> Connect(Endpoint to, uint32_t from_ip, absl::Time deadline);
  // Over IPv4 or IPv6, on a port that the system chooses. "::" is every address of both.
  static absl::StatusOr<Socket> ListenOnHost(const std::string& host);
  // Over IPv4 or IPv6, to the first of the host's addresses that answers. With an empty `from_host`
  // the route chooses our address.
  static absl::StatusOr<Socket> ConnectToHost(const std::string& host, uint16_t port,
                                              const std::string& from_host, absl::Time deadline);
  // Two that are connected to each other.
  static absl::StatusOr<std::pair<Socket, Socket>> Pair();

  Socket() = default;
  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Socket();

  bool is_open() const { return fd_ >= 0; }
  int fd() const { return fd_; }
  uint16_t local_port() const;
  // Of a socket over IPv4.
  Endpoint local() const;
  Endpoint remote() const;

  // Nothing if nobody waits. Fails if this process is out of descriptors or memory.
  absl::StatusOr<std::optional<Socket>> Accept() const;

  // These give the bytes that moved, which may be none. The stream's end is an error.
  absl::StatusOr<size_t> Read(std::span<std::byte> space) const;
  absl::StatusOr<size_t> Append(std::string& text, size_t most_bytes) const;
  absl::StatusOr<size_t> Write(std::span<const iovec> pieces) const;
  absl::StatusOr<size_t> Write(std::string_view bytes) const;

  // DeadlineExceeded if not all has moved by then.
  absl::StatusOr<std::string> ReadAll(size_t bytes, absl::Time deadline) const;
  absl::Status WriteAll(std::string_view bytes, absl::Time deadline) const;

  // The other end reads what has been written, and then the stream's end.
  void EndWrites() const;

 private:
  explicit Socket(int fd) : fd_(fd) {}

  // Waits for the outcome of a connect() that is in progress.
  absl::Status FinishConnecting(absl::Time deadline) const;
  absl::Status Await(short events, absl::Time deadline) const;

  int fd_ = -1;
};

// poll(), which may also return early with no event.
void AwaitAny(std::span<pollfd> sockets, absl::Duration timeout);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_SOCKET_H_
