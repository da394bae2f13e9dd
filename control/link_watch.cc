#include "control/link_watch.h"

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"

namespace gradsync {
namespace {

// On a network that only loses some packets, two retransmissions can take this long.
constexpr absl::Duration kShortestSilence = absl::Seconds(2);

// Returns the peer's address, or "" if there is none. An IPv4 peer of an IPv6 socket gets its IPv4
// form.
std::string PeerOf(int fd) {
  sockaddr_in6 peer{};
  int domain = 0;
  socklen_t length = sizeof(domain);
  getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &length);
  // Unlike getpeername, this answers while connecting too. It wants the exact length.
  length = domain == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &length) != 0) return "";
  const void* address = &reinterpret_cast<const sockaddr_in*>(&peer)->sin_addr;
  int family = AF_INET;
  if (peer.sin6_family == AF_INET6) {
    const bool mapped = IN6_IS_ADDR_V4MAPPED(&peer.sin6_addr);
    address = &peer.sin6_addr.s6_addr[mapped ? 12 : 0];
    if (!mapped) family = AF_INET6;
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(family, address, text.data(), text.size());
}

std::map<int, tcp_info> Connections() {
  constexpr int kListening = 10;  // TCP_LISTEN, whose header clashes with the kernel's.
  std::map<int, tcp_info> connections;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    int fd = 0;
    tcp_info info{};
    socklen_t length = sizeof(info);
    if (absl::SimpleAtoi(entry->path().filename().native(), &fd) &&
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
        info.tcpi_state != kListening) {
      connections[fd] = info;
    }
  }
  return connections;
}

}  // namespace

std::map<int, TcpSendStats> ReadTcpSendStats() {
  std::map<int, TcpSendStats> sending;
  for (const auto& [fd, info] : Connections()) {
    std::string peer = PeerOf(fd);
    if (peer.empty()) continue;
    // Time spent waiting for the receiver's window is not the link's fault.
    sending[fd] = {std::move(peer), static_cast<int64_t>(info.tcpi_bytes_acked),
                   absl::Microseconds(info.tcpi_busy_time - info.tcpi_rwnd_limited)};
  }
  return sending;
}

std::vector<std::string> LinkWatch::Look(absl::Duration elapsed, absl::Duration timeout) {
  since_look_ += elapsed;
  if (since_look_ < absl::Milliseconds(500)) return {};
  elapsed = std::exchange(since_look_, {});
  const std::map<int, absl::Duration> before = std::exchange(resending_, {});
  std::vector<std::string> silent;
  for (const auto& [fd, info] : Connections()) {
    // The kernel probes instead of resending when it cannot even send, as with no route.
    if (info.tcpi_retransmits + info.tcpi_probes == 0) continue;
    // The last acknowledgement may be old only because the connection was idle.
    const absl::Duration watched =
        before.contains(fd) ? before.at(fd) + elapsed : absl::ZeroDuration();
    resending_[fd] = std::min(watched, absl::Milliseconds(info.tcpi_last_ack_recv));
    if (resending_[fd] <= std::max(timeout, kShortestSilence)) continue;
    if (std::string peer = PeerOf(fd); !peer.empty()) silent.push_back(std::move(peer));
  }
  return silent;
}

}  // namespace gradsync
