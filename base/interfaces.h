#ifndef GRADSYNC_BASE_INTERFACES_H_
#define GRADSYNC_BASE_INTERFACES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gradsync {

// A network interface of this host that is up, with one of its addresses. IPv4 is preferred, and
// IPv6's link-local addresses are left out.
struct Interface {
  std::string name;
  std::string address;
};

// Whether `choice` is an interface's name, such as eth0, or a subnet, such as 10.0.0.0/24 or
// fd00::/64.
bool IsInterfaceChoice(std::string_view choice);

// Returns the interface that matches a name or subnet, or NotFound with a list of this host's
// interfaces.
absl::StatusOr<Interface> FindInterface(std::string_view choice);

// The name of the interface that has this address; empty if none has.
std::string InterfaceWith(const std::string& address);

// The addresses of all of this host's interfaces except loopback.
std::vector<std::string> HostAddresses();

// Advice for an error about an unreachable host: lists this host's interfaces and says how to
// choose one.
std::string InterfaceAdvice();

}  // namespace gradsync

#endif  // GRADSYNC_BASE_INTERFACES_H_
