#ifndef GRADSYNC_BASE_ADDRESS_H_
#define GRADSYNC_BASE_ADDRESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gradsync {

inline constexpr std::string_view kLoopback = "127.0.0.1";

inline constexpr std::string_view kUnixPrefix = "unix:";

struct Address {
  std::string host;  // A name, an IP address without brackets, or kUnixPrefix and a path.
  int port = 0;      // When listening, 0 lets the system choose a port.

  std::string ToString() const;
};

// Reads HOST:PORT, [IPV6]:PORT or unix:/PATH.
absl::StatusOr<Address> ParseAddress(std::string_view text);

// False for an IP address and for "localhost". A host's name often resolves to loopback on that
// host and to its real address elsewhere, so a server that is known by name listens everywhere.
bool IsHostName(const std::string& host);

bool IsLoopback(const std::string& host);

// The error message for a server that failed to bind `address`.
std::string CannotListen(const Address& address);

// Returns the local IP address that the routing table picks for `peer`. Sends no packet.
absl::StatusOr<std::string> LocalAddressToward(const Address& peer);

// Identifies the machine and network namespace. Processes with the same id can reach each other's
// abstract Unix sockets.
std::string NetworkId();

std::string HostName();

// This process's id as /proc and `ps` show it. Inside a PID namespace, such as the lab's, getpid
// gives another number.
int VisiblePid();

// Identifies the running kernel, so it is the same in all containers of one machine.
std::string MachineId();

// The CPUs that this thread may run on.
std::vector<int> AllowedCpus();

}  // namespace gradsync

#endif  // GRADSYNC_BASE_ADDRESS_H_
