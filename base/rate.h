#ifndef GRADSYNC_BASE_RATE_H_
#define GRADSYNC_BASE_RATE_H_

#include <algorithm>
#include <compare>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gradsync {

// The share of a link's rate that is TCP's payload at MTU 1500: 1448 bytes of each frame's 1514.
inline constexpr double kTcpPayloadShare = 1448.0 / 1514;

// A lab link makes up for a timer that fires late by letting this much traffic pass at once. It
// does so after any pause, which a real link would not.
inline double LabBurstSeconds(double bytes_per_second) {
  return std::max(0.002, 8192 / bytes_per_second);
}

// A bucket must hold a whole packet, or it cuts each into frames at great cost.
inline double LabPacketBytes(double bytes_per_second) {
  return std::min(bytes_per_second * LabBurstSeconds(bytes_per_second) / 2, 65536.0);
}

// Slower than this, after any shrink, and a job's processes take minutes to find each other.
inline constexpr double kSlowestRate = 1e6;

// The speed of a link.
struct Rate {
  double bits_per_second = 0;

  double bytes_per_second() const { return bits_per_second / 8; }
  auto operator<=>(const Rate&) const = default;
};

// Reads a rate as people write it. "B" is a byte, and "b" or no unit after the prefix is a bit. An
// error's message completes the sentence "'TEXT' ...".
absl::StatusOr<Rate> ParseRate(std::string_view text);

// The one spelling that jobs and results use: "10gbit", "2.5gbit", "800mbit".
std::string FormatRate(Rate rate);

}  // namespace gradsync

#endif  // GRADSYNC_BASE_RATE_H_
