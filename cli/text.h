#ifndef GRADSYNC_CLI_TEXT_H_
#define GRADSYNC_CLI_TEXT_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradsync {

// The columns that tables, help and sentences keep within.
inline constexpr int kPageWidth = 100;

// Whole lines: `lead`, then `text` broken between words and indented to match.
std::string Wrap(std::string_view lead, std::string_view text);

// Whole lines, with the first column aligned left and the others right. Rows may be short.
std::string AlignColumns(std::span<const std::vector<std::string>> rows);

// About three digits, in a unit that suits: "85.3 us", "412 ms", "2.21 s".
std::string FormatSeconds(double seconds);

// In decimal units: "58.9 MB".
std::string FormatBytes(double bytes);

// "1 step", "2 steps".
std::string Plural(int64_t count, std::string_view noun);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_TEXT_H_
