#include "base/interfaces.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/address.h"

namespace gradsync {
namespace {

// The bytes of an IPv4 or IPv6 address; none if `text` is neither.
std::vector<uint8_t> ParseIp(const std::string& text) {
  const bool is_ipv6 = absl::StrContains(text, ':');
  std::vector<uint8_t> bytes(is_ipv6 ? sizeof(in6_addr) : sizeof(in_addr));
  if (inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text.c_str(), bytes.data()) != 1) bytes.clear();
  return bytes;
}

std::vector<Interface> Interfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return interfaces;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != family) continue;
      if ((each->ifa_flags & IFF_UP) == 0) continue;
      const void* address = &reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr;
      if (family == AF_INET6) {
        const in6_addr* ipv6 = &reinterpret_cast<const sockaddr_in6*>(each->ifa_addr)->sin6_addr;
        if (IN6_IS_ADDR_LINKLOCAL(ipv6)) continue;
        address = ipv6;
      }
      std::array<char, INET6_ADDRSTRLEN> text{};
      interfaces.push_back({each->ifa_name, inet_ntop(family, address, text.data(), text.size())});
    }
  }
  freeifaddrs(all);
  return interfaces;
}

struct Subnet {
  std::vector<uint8_t> start;
  int bits = 0;

  bool Holds(const std::string& address) const {
    const std::vector<uint8_t> bytes = ParseIp(address);
    if (bytes.size() != start.size()) return false;
    for (int bit = 0; bit < bits; ++bit) {
      if (((bytes[bit / 8] ^ start[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
  }
};

std::optional<Subnet> ParseSubnet(std::string_view text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  Subnet subnet{ParseIp(parts.first)};
  if (!absl::SimpleAtoi(parts.second, &subnet.bits) || subnet.bits < 1 ||
      subnet.bits > 8 * std::ssize(subnet.start)) {
    return std::nullopt;
  }
  return subnet;
}

std::string Candidates() {
  std::vector<std::string> candidates;
  for (const auto& [name, address] : Interfaces()) {
    if (!IsLoopback(address)) candidates.push_back(absl::StrCat(name, " (", address, ")"));
  }
  return candidates.empty() ? "only loopback" : absl::StrJoin(candidates, ", ");
}

}  // namespace

bool IsInterfaceChoice(std::string_view choice) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._:-", c); };
  return ParseSubnet(choice).has_value() ||
         (!choice.empty() && absl::ascii_isalpha(choice[0]) && std::ranges::all_of(choice, plain));
}

absl::StatusOr<Interface> FindInterface(std::string_view choice) {
  const std::optional<Subnet> subnet = ParseSubnet(choice);
  for (const Interface& interface : Interfaces()) {
    if (subnet ? subnet->Holds(interface.address) : interface.name == choice) return interface;
  }
  return absl::NotFoundError(absl::StrCat("no interface of ", HostName(), " fits --interface ",
                                          choice, ": it has ", Candidates()));
}

std::string InterfaceWith(const std::string& address) {
  for (const Interface& interface : Interfaces()) {
    if (interface.address == address) return interface.name;
  }
  return "";
}

std::vector<std::string> HostAddresses() {
  std::vector<std::string> addresses;
  for (const Interface& interface : Interfaces()) {
    if (!IsLoopback(interface.address)) addresses.push_back(interface.address);
  }
  return addresses;
}

std::string InterfaceAdvice() {
  return absl::StrCat(HostName(), " has ", Candidates(), ", and --interface chooses");
}

}  // namespace gradsync
