#include "base/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gradsync {

std::string Address::ToString() const {
  if (host.starts_with(kUnixPrefix)) return host;
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

absl::StatusOr<Address> ParseAddress(std::string_view text) {
  if (text.starts_with(absl::StrCat(kUnixPrefix, "/"))) return Address{std::string(text)};
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  int port = 0;
  if (colon == std::string_view::npos || host.empty() ||
      (!bracketed && absl::StrContains(host, ':')) || host.starts_with(kUnixPrefix) ||
      host.find_first_of("[]") != std::string_view::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 || port > 65535) {
    return InvalidArgument("'", text, "' is not an address: write HOST:PORT, such as node1:7000");
  }
  return Address{std::string(host), port};
}

bool IsHostName(const std::string& host) {
  in6_addr parsed{};
  return host != "localhost" && inet_pton(AF_INET, host.c_str(), &parsed) != 1 &&
         inet_pton(AF_INET6, host.c_str(), &parsed) != 1;
}

bool IsLoopback(const std::string& host) {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && !IsHostName(host));
}

std::string CannotListen(const Address& address) {
  return absl::StrCat("cannot listen on ", address.ToString(),
                      ": the port is in use, or the address is not one of ", HostName(), "'s");
}

absl::StatusOr<std::string> LocalAddressToward(const Address& peer) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(peer.host.c_str(), "9", &hints, &found); error != 0) {
    return absl::NotFoundError(
        absl::StrCat("cannot resolve '", peer.host, "': ", gai_strerror(error)));
  }
  const absl::Cleanup free_found = [&] { freeaddrinfo(found); };
  for (const addrinfo* candidate = found; candidate != nullptr; candidate = candidate->ai_next) {
    // Connecting a datagram socket only consults the routing table.
    const int fd = socket(candidate->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) continue;
    const absl::Cleanup close_fd = [&] { close(fd); };
    sockaddr_storage storage{};
    auto* local = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof(storage);
    std::array<char, NI_MAXHOST> text{};
    if (connect(fd, candidate->ai_addr, candidate->ai_addrlen) == 0 &&
        getsockname(fd, local, &length) == 0 &&
        getnameinfo(local, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      return text.data();
    }
  }
  return absl::UnavailableError(absl::StrCat("this host has no route to '", peer.host, "'"));
}

std::string NetworkId() {
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  return absl::StrCat(MachineId(), "/", network.st_ino);
}

int VisiblePid() {
  std::array<char, 16> link{};
  int pid = 0;
  const bool known = readlink("/proc/self", link.data(), link.size() - 1) > 0;
  return known && absl::SimpleAtoi(link.data(), &pid) ? pid : getpid();
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string MachineId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id.empty() ? HostName() : id;
}

std::vector<int> AllowedCpus() {
  // Linux's own limit. One cpu_set_t holds only 1024.
  constexpr int kMaxCpus = 8192;
  cpu_set_t mask[kMaxCpus / CPU_SETSIZE];
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return {};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask)) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace gradsync
