#include "base/rate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace gradsync {

absl::StatusOr<Rate> ParseRate(std::string_view text) {
  const auto malformed = [] {
    return absl::InvalidArgumentError("is not a rate; write it like 10gbit, 2.5Gb/s or 100MB/s");
  };
  const std::string compact =
      absl::StrReplaceAll(text, {{" ", ""}, {"\u00A0", ""}, {"\u202F", ""}});
  const std::string digits = compact.substr(0, compact.find_first_not_of("0123456789."));
  std::string_view unit = std::string_view(compact).substr(digits.size());
  double rate = 0;
  if (!absl::SimpleAtod(digits, &rate)) return malformed();
  if (unit.empty()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("has no unit; did you mean %sgbit or %smbit?", digits, digits));
  }

  constexpr auto kPrefixes = std::to_array<std::string_view>({"kilo", "mega", "giga", "tera"});
  for (int power = 1; const std::string_view prefix : kPrefixes) {
    if (absl::ascii_tolower(unit.front()) == prefix.front()) {
      const bool binary = absl::StartsWithIgnoreCase(unit.substr(1), "ib");
      rate *= std::pow(binary ? 1024 : 1000, power);
      unit.remove_prefix(absl::StartsWithIgnoreCase(unit, prefix) ? prefix.size() : binary ? 2 : 1);
      break;
    }
    ++power;
  }
  if (unit == "BPS") {
    return absl::InvalidArgumentError("could be bits or bytes; write Gbit/s or GB/s");
  }
  const std::string lower = absl::AsciiStrToLower(unit);
  std::string_view word = lower;
  for (const std::string_view per_second : {"/second", "/sec", "/s", "persecond", "persec", "ps"}) {
    if (absl::ConsumeSuffix(&word, per_second)) break;
  }
  constexpr auto kBitWords = std::to_array<std::string_view>({"", "b", "bit", "bits", "be", "ige"});
  if (word == "byte" || word == "bytes" || (word == "b" && unit.front() == 'B')) {
    rate *= 8;
  } else if (std::ranges::count(kBitWords, word) == 0) {
    return malformed();
  }
  if (rate < kSlowestRate || rate > 1e13)
    return absl::InvalidArgumentError("is not from 1mbit to 10tbit");
  return Rate{rate};
}

std::string FormatRate(Rate rate) {
  const double bits_per_second = rate.bits_per_second;
  return bits_per_second >= 1e9 ? absl::StrFormat("%.10ggbit", bits_per_second / 1e9)
                                : absl::StrFormat("%.10gmbit", bits_per_second / 1e6);
}

}  // namespace gradsync
