#ifndef GRADSYNC_BASE_ENDPOINT_H_
#define GRADSYNC_BASE_ENDPOINT_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace gradsync {

// One end of a TCP connection over IPv4, in the host's byte order.
struct Endpoint {
  uint32_t ip = 0;  // 0 stands for every address of this host.
  uint16_t port = 0;

  bool is_loopback() const { return ip >> 24 == 127; }

  std::string host() const {
    return absl::StrCat(ip >> 24, ".", ip >> 16 & 255, ".", ip >> 8 & 255, ".", ip & 255);
  }
  std::string ToString() const { return absl::StrCat(host(), ":", port); }

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

}  // namespace gradsync

#endif  // GRADSYNC_BASE_ENDPOINT_H_
