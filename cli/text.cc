#include "cli/text.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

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

std::string Wrap(std::string_view lead, std::string_view text) {
  std::string lines;
  std::string line(lead);
  for (std::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
    if (line.size() > lead.size() && line.size() + 1 + word.size() > kPageWidth) {
      absl::StrAppend(&lines, line, "\n");
      line.assign(lead.size(), ' ');
    }
    absl::StrAppend(&line, line.size() > lead.size() ? " " : "", word);
  }
  return absl::StrCat(lines, line, "\n");
}

std::string AlignColumns(std::span<const std::vector<std::string>> rows) {
  std::vector<int> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max<int>(widths[i], row[i].size());
  }
  std::string lines;
  for (const std::vector<std::string>& row : rows) {
    std::string line = absl::StrFormat("%-*s", widths[0], row[0]);
    for (size_t i = 1; i < row.size(); ++i)
      absl::StrAppendFormat(&line, "  %*s", widths[i], row[i]);
    absl::StrAppend(&lines, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return lines;
}

std::string FormatSeconds(double seconds) { return InUnits(seconds * 1e6, {"us", "ms", "s"}); }

std::string FormatBytes(double bytes) { return InUnits(bytes, {"B", "kB", "MB", "GB"}); }

std::string Plural(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace gradsync
