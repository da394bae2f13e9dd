#ifndef GRADSYNC_CONTROL_INTERFACES_H_
#define GRADSYNC_CONTROL_INTERFACES_H_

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

// NotFound, with the candidates, if this host has none that fits.
absl::StatusOr<Interface> FindInterface(std::string_view choice);

// The name of the interface that has this address; empty if none has.
std::string InterfaceWith(const std::string& address);

// Of all our interfaces but loopback.
std::vector<std::string> HostAddresses();

// What to tell someone who cannot reach this host: its interfaces, and how to choose one.
std::string InterfaceAdvice();

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_INTERFACES_H_
