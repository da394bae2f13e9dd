#ifndef GRADSYNC_TRANSPORT_BIND_ON_LOOPBACK_H_
#define GRADSYNC_TRANSPORT_BIND_ON_LOOPBACK_H_

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace gradsync {

// Like bind, but replaces the wildcard address with loopback. Open MPI binds its TCP listeners to
// the wildcard, in mpirun and in the ranks, and has no setting to change that.
inline int BindOnLoopback(int fd, const sockaddr* address, socklen_t length) {
  sockaddr_in ipv4{};
  sockaddr_in6 ipv6{};
  const void* chosen = address;
  if (length >= sizeof(ipv4) && address->sa_family == AF_INET) {
    std::memcpy(&ipv4, address, sizeof(ipv4));
    if (ipv4.sin_addr.s_addr == htonl(INADDR_ANY)) ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    chosen = &ipv4;
    length = sizeof(ipv4);
  } else if (length >= sizeof(ipv6) && address->sa_family == AF_INET6) {
    std::memcpy(&ipv6, address, sizeof(ipv6));
    if (IN6_IS_ADDR_UNSPECIFIED(&ipv6.sin6_addr)) ipv6.sin6_addr = in6addr_loopback;
    chosen = &ipv6;
    length = sizeof(ipv6);
  }
  return static_cast<int>(syscall(SYS_bind, fd, chosen, length));
}

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_BIND_ON_LOOPBACK_H_
