#ifndef GRADSYNC_CONTROL_TRACKER_PROTOCOL_H_
#define GRADSYNC_CONTROL_TRACKER_PROTOCOL_H_

// What a tracker and its clients say, in this order. It is Vowpal Wabbit's protocol:
//
//   client:   a NodeClaim
//   tracker:  a uint32, which is 1, or 0 to refuse
//   tracker:  a uint16, the number of children, once every client of the job has registered
//   client:   its listening port
//   tracker:  the parent's endpoint
//
// Ports and addresses are in network order, and all else is little-endian.

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/endpoint.h"

namespace gradsync {

inline constexpr int kMostTrackedWorkers = 4096;

// What the root is told in place of its parent's address.
inline constexpr uint32_t kNoParent = 0xffffffff;

// Returns a number's bytes.
template <std::unsigned_integral Number>
std::string EncodeNumber(Number number, std::endian order = std::endian::little) {
  std::string bytes;
  for (size_t i = 0; i < sizeof(Number); ++i) bytes += static_cast<char>(number >> (8 * i));
  if (order == std::endian::big) std::ranges::reverse(bytes);
  return bytes;
}

// Removes a number from the front of `bytes`, which must hold one.
template <std::unsigned_integral Number>
Number TakeNumber(std::string_view& bytes, std::endian order = std::endian::little) {
  Number number = 0;
  for (size_t i = 0; i < sizeof(Number); ++i) {
    const size_t place = order == std::endian::big ? sizeof(Number) - 1 - i : i;
    number |= Number{static_cast<unsigned char>(bytes[i])} << (8 * place);
  }
  bytes.remove_prefix(sizeof(Number));
  return number;
}

// The place that a client asks for.
struct NodeClaim {
  static constexpr size_t kBytes = 24;

  uint64_t job_id = 0;
  uint64_t total = 0;
  uint64_t node = 0;

  std::string Encode() const {
    return EncodeNumber(job_id) + EncodeNumber(total) + EncodeNumber(node);
  }

  // Takes kBytes.
  static NodeClaim Decode(std::string_view bytes) {
    return {TakeNumber<uint64_t>(bytes), TakeNumber<uint64_t>(bytes), TakeNumber<uint64_t>(bytes)};
  }
};

inline constexpr size_t kPortBytes = 2;
inline constexpr size_t kEndpointBytes = 6;

inline std::string EncodePort(uint16_t port) { return EncodeNumber(port, std::endian::big); }
inline uint16_t DecodePort(std::string_view bytes) {
  return TakeNumber<uint16_t>(bytes, std::endian::big);
}

inline std::string EncodeEndpoint(Endpoint endpoint) {
  return EncodeNumber(endpoint.ip, std::endian::big) + EncodePort(endpoint.port);
}
inline Endpoint DecodeEndpoint(std::string_view bytes) {
  return {TakeNumber<uint32_t>(bytes, std::endian::big), DecodePort(bytes)};
}

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_TRACKER_PROTOCOL_H_
