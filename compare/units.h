#ifndef GRADSYNC_COMPARE_UNITS_H_
#define GRADSYNC_COMPARE_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace gradsync {

// About three digits, in a unit that suits: "85.3 us", "412 ms", "2.21 s".
std::string FormatSeconds(double seconds);

// In decimal units: "58.9 MB".
std::string FormatBytes(double bytes);

// "1 step", "2 steps".
std::string Plural(int64_t count, std::string_view noun);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_UNITS_H_
