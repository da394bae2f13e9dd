// The library that mpirun preloads for a job on one machine.

#include "transport/bind_on_loopback.h"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int bind(int fd, const sockaddr* address, socklen_t length) noexcept {
  return gradsync::BindOnLoopback(fd, address, length);
}
