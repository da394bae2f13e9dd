#ifndef GRADSYNC_CONTROL_ADDRESS_H_
#define GRADSYNC_CONTROL_ADDRESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gradsync {

inline constexpr std::string_view kLoopback = "127.0.0.1";

struct Address {
  std::string host;  // A name, or an IP address without brackets.
  int port = 0;      // To listen on, 0 lets the system choose.

  std::string ToString() const;
};

// Reads HOST:PORT or [IPV6]:PORT.
absl::StatusOr<Address> ParseAddress(std::string_view text);

// False for an IP address and for "localhost". A host's name often resolves to loopback on that
// host and to its real address elsewhere, so a server that is known by name listens everywhere.
bool IsHostName(const std::string& host);

// The IP address of ours that leads to `peer`. Sends nothing.
absl::StatusOr<std::string> LocalAddressToward(const Address& peer);

std::string HostName();

// Equal for processes under one running kernel.
std::string MachineId();

// The CPUs that this thread may run on.
std::vector<int> AllowedCpus();

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_ADDRESS_H_
