#ifndef GRADSYNC_BASE_UNITS_H_
#define GRADSYNC_BASE_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace gradsync {

// Formats with about three digits, in a suitable unit: "85.3 us", "412 ms", "2.21 s".
std::string FormatSeconds(double seconds);

// Formats with about three digits, in decimal units: "58.9 MB".
std::string FormatBytes(double bytes);

// Formats exactly, in the largest binary unit that divides `bytes`: "4MiB", "1536KiB", "100B".
std::string FormatSize(int64_t bytes);

// "1 step", "2 steps".
std::string Plural(int64_t count, std::string_view noun);

}  // namespace gradsync

#endif  // GRADSYNC_BASE_UNITS_H_
