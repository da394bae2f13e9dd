#include "base/units.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gradsync {
namespace {

// Each unit is a thousand of the one before.
std::string InUnits(double value, std::initializer_list<std::string_view> units) {
  const std::string_view* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  const int decimals = value == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return absl::StrFormat("%.*f %s", decimals, value, *unit);
}

}  // namespace

std::string FormatSeconds(double seconds) { return InUnits(seconds * 1e6, {"us", "ms", "s"}); }

std::string FormatBytes(double bytes) { return InUnits(bytes, {"B", "kB", "MB", "GB"}); }

std::string FormatSize(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB"};
  int unit = 0;
  for (; unit + 1 < std::ssize(kUnits) && bytes > 0 && bytes % 1024 == 0; ++unit) bytes /= 1024;
  return absl::StrCat(bytes, kUnits[unit]);
}

std::string Plural(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace gradsync
