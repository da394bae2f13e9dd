#include "cli/values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "cluster/rate.h"
#include "core/status_macros.h"
#include "utf8_validity.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using Parsed = absl::StatusOr<std::string>;

constexpr absl::Duration kLongestTime = absl::Hours(1000);

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Insertions, deletions, substitutions and swaps of neighbours each count one.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older, previous, row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older = std::exchange(previous, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({substituted, previous[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// YAML takes 010 for eight, and a list makes two numbers of 1,024.
absl::Status CheckNoLeadingZero(std::string_view text) {
  if (text.size() < 2 || text[0] != '0' || !absl::ascii_isdigit(text[1])) return absl::OkStatus();
  return Refuse("has a leading zero; write numbers without one, and with no comma inside");
}

Parsed ParsePath(std::string_view text, const fs::path& base) {
  if (text == "~" || text.starts_with("~/")) {
    return Refuse("starts with ~, which only a shell expands; write the whole path");
  }
  std::error_code error;
  std::string path = fs::absolute(base / text, error).string();
  if (error) return Refuse("cannot be resolved: ", error.message());
  if (!utf8_range::IsStructurallyValid(path)) return Refuse("is not a UTF-8 path");
  // Paths are printed in tables and logs.
  if (std::ranges::any_of(text, absl::ascii_iscntrl)) return Refuse("has a control character");
  return path;
}

struct Quantity {
  std::string_view number;
  std::string unit;  // In lower case.
};

// Takes a number, and the unit up to the next number, off the front of `text`.
Quantity TakeQuantity(std::string_view& text) {
  constexpr std::string_view kDigits = "0123456789.";
  const std::string_view number = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(number.size());
  const std::string_view unit = text.substr(0, text.find_first_of(kDigits));
  text.remove_prefix(unit.size());
  const std::string spaced = absl::StrReplaceAll(unit, {{"\u00A0", " "}, {"\u202F", " "}});
  return {number, absl::AsciiStrToLower(absl::StripAsciiWhitespace(spaced))};
}

// The names of a unit, with spaces between them, and its value.
template <typename Value>
using Unit = std::pair<std::string_view, Value>;

// A name of more than two letters has a plural too.
template <typename Value>
std::optional<Value> FindUnit(std::span<const Unit<Value>> units, std::string_view word) {
  for (const auto& [names, value] : units) {
    for (const std::string_view name : absl::StrSplit(names, ' ')) {
      if (word == name || (name.size() > 2 && word == absl::StrCat(name, "s"))) return value;
    }
  }
  return std::nullopt;
}

Parsed ParseSize(std::string_view text, const fs::path& /*base*/) {
  constexpr auto kUnits = std::to_array<Unit<double>>({
      {" b byte", 1},
      {"k ki kib kibibyte", 0x1p10},
      {"m mi mib mebibyte", 0x1p20},
      {"g gi gib gibibyte", 0x1p30},
      {"t ti tib tebibyte", 0x1p40},
      {"kb kbyte kilobyte", 1e3},
      {"mb mbyte megabyte", 1e6},
      {"gb gbyte gigabyte", 1e9},
      {"tb tbyte terabyte", 1e12},
  });
  RETURN_IF_ERROR(CheckNoLeadingZero(text));
  std::string_view rest = text;
  const Quantity size = TakeQuantity(rest);
  const std::optional<double> unit = FindUnit<double>(kUnits, size.unit);
  double number = 0;
  if (!unit || !rest.empty() || !absl::SimpleAtod(size.number, &number)) {
    return Refuse("is not a size; write it like 4096, 64KiB or 256MiB");
  }
  if (number * *unit > 0x1p40) return Refuse("is too large; the most is 1024GiB");
  const int64_t bytes = std::llround(number * *unit);
  if (bytes == 0 || bytes % 4 != 0) {
    return Refuse("is not a positive multiple of a float32's 4 bytes; try ", bytes / 4 * 4 + 4);
  }
  return absl::StrCat(bytes);
}

// Reads "500ms", "15min", "30 s" or "1 hour 30 minutes".
std::optional<absl::Duration> ReadTime(std::string_view text) {
  // Each in the words of absl::ParseDuration, which does not round, and how many of those it is.
  using Multiple = std::pair<std::string_view, int>;
  constexpr auto kUnits = std::to_array<Unit<Multiple>>({
      {"ns nsec nanosecond", {"ns", 1}},
      {"us \u00B5s \u03BCs usec microsecond", {"us", 1}},
      {"ms msec millisecond", {"ms", 1}},
      {"s sec second", {"s", 1}},
      {"m min minute", {"m", 1}},
      {"h hr hrs hour", {"h", 1}},
      {"d day", {"h", 24}},
  });
  absl::ConsumePrefix(&text, "+");
  absl::Duration sum;
  if (text == "0") return sum;
  do {
    const Quantity part = TakeQuantity(text);
    const std::optional<Multiple> unit = FindUnit<Multiple>(kUnits, part.unit);
    absl::Duration time;
    if (!unit || !absl::ParseDuration(absl::StrCat(part.number, unit->first), &time))
      return std::nullopt;
    sum += time * unit->second;
  } while (!text.empty());
  return sum;
}

Parsed ParseDuration(std::string_view text, absl::Duration least) {
  if (double number = 0; absl::SimpleAtod(text, &number) && number > 0 && std::isfinite(number)) {
    return Refuse("has no unit; did you mean ", text, "s?");
  }
  const std::optional<absl::Duration> duration = ReadTime(text);
  if (!duration || *duration < least || *duration > kLongestTime) {
    return Refuse("is not a time from ", absl::FormatDuration(least), " to ",
                  absl::FormatDuration(kLongestTime), "; write it like 500ms, 10s or 2m");
  }
  const timespec parts = absl::ToTimespec(*duration);
  return absl::StrCat("{seconds: ", parts.tv_sec, " nanos: ", parts.tv_nsec, "}");
}

}  // namespace

ValueType Switch() {
  return {"", [](std::string_view text, const fs::path&) -> Parsed {
            if (absl::EqualsIgnoreCase(text, "on")) return "true";
            if (absl::EqualsIgnoreCase(text, "off")) return "false";
            bool on = false;
            if (!absl::SimpleAtob(text, &on)) return Refuse("is neither true nor false");
            return on ? "true" : "false";
          }};
}

ValueType OneOf(std::vector<std::string_view> choices) {
  std::string placeholder = absl::StrJoin(choices, "|");
  return {std::move(placeholder),
          [choices = std::move(choices)](std::string_view text, const fs::path&) -> Parsed {
            std::string word = absl::AsciiStrToLower(text);
            if (std::ranges::count(choices, word) > 0) return word;
            return Refuse("is not a choice; ", Suggest(word, choices));
          }};
}

ValueType Count(uint64_t least, uint64_t most) {
  return {"N", [=](std::string_view text, const fs::path&) -> Parsed {
            RETURN_IF_ERROR(CheckNoLeadingZero(text));
            uint64_t count = 0;
            // Programs that write JSON often give whole numbers a point.
            if (absl::SimpleAtoi(absl::StripSuffix(text, ".0"), &count) && count >= least &&
                count <= most) {
              return absl::StrCat(count);
            }
            return Refuse("is not a whole number from ", least, " to ", most);
          }};
}

ValueType CountOr(std::string_view word, uint64_t most) {
  return {absl::StrCat("N|", word), [=](std::string_view text, const fs::path& base) -> Parsed {
            if (absl::EqualsIgnoreCase(text, word)) return std::string(word);
            Parsed count = Count(1, most).parse(text, base);
            return count.ok() ? count
                              : Refuse(count.status().message(), "; did you mean ", word, "?");
          }};
}

ValueType Real(double below) {
  return {"X", [=](std::string_view text, const fs::path&) -> Parsed {
            double number = 0;
            if (absl::SimpleAtod(text, &number) && number >= 0 && number < below) {
              return absl::StrFormat("%.17g", number);
            }
            if (std::isinf(below)) return Refuse("is not a number of 0 or more");
            return Refuse("is not a number of 0 or more and below ", below);
          }};
}

ValueType Positive() {
  return {"X", [](std::string_view text, const fs::path&) -> Parsed {
            double number = 0;
            if (absl::SimpleAtod(text, &number) && number >= 1e-12 && number <= 1e12) {
              return absl::StrFormat("%.17g", number);
            }
            return Refuse("is not a number above 0");
          }};
}

ValueType Duration(absl::Duration least) {
  return {
      .placeholder = "TIME",
      .parse = [=](std::string_view text, const fs::path&) { return ParseDuration(text, least); },
      .has_unit = true};
}

ValueType CountOrDuration(uint64_t most) {
  return {.placeholder = "N|TIME",
          .parse = [=](std::string_view text, const fs::path& base) -> Parsed {
            if (Parsed count = Count(1, most).parse(text, base); count.ok()) return count;
            const std::optional<absl::Duration> time = ReadTime(text);
            if (time && *time > absl::ZeroDuration() && *time < absl::InfiniteDuration())
              return absl::FormatDuration(*time);
            return Refuse("is neither a number of steps from 1 to ", most,
                          " nor a time such as 15m");
          },
          .has_unit = true};
}

ValueType Rate() {
  return {.placeholder = "RATE",
          .parse = [](std::string_view text, const fs::path&) -> Parsed {
            const absl::StatusOr<double> rate = ParseRate(text);
            return rate.ok() ? Parsed(FormatRate(*rate)) : rate.status();
          },
          .has_unit = true};
}

ValueType TensorSize() { return {.placeholder = "SIZE", .parse = ParseSize, .has_unit = true}; }

ValueType HostAndPort(int least_port) {
  return {"HOST:PORT", [=](std::string_view text, const fs::path&) -> Parsed {
            const size_t colon = text.rfind(':');
            int port = 0;
            if (colon == std::string_view::npos || colon == 0 ||
                !std::ranges::all_of(text, absl::ascii_isgraph) ||
                !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < least_port ||
                port > 65535) {
              return Refuse("is not HOST:PORT with a port from ", least_port, " to 65535");
            }
            return std::string(text);
          }};
}

ValueType Word() {
  return {"PROGRAM", [](std::string_view text, const fs::path&) -> Parsed {
            if (utf8_range::IsStructurallyValid(text) && text.find('\0') == text.npos)
              return std::string(text);
            return Refuse("is not UTF-8 text");
          }};
}

ValueType Path(std::string placeholder) { return {std::move(placeholder), ParsePath}; }

ValueType PathOr(std::string_view placeholder, std::vector<std::string_view> words) {
  std::string choices = absl::StrCat(placeholder, "|", absl::StrJoin(words, "|"));
  return {std::move(choices),
          [words = std::move(words)](std::string_view text, const fs::path& base) -> Parsed {
            std::string word = absl::AsciiStrToLower(text);
            if (std::ranges::count(words, word) > 0) return word;
            if (std::error_code error; !fs::exists(base / text, error) && Nearest(text, words)) {
              return Refuse("does not exist; ", Suggest(text, words));
            }
            return ParsePath(text, base);
          }};
}

std::optional<std::string_view> Nearest(std::string_view text,
                                        std::span<const std::string_view> choices) {
  // No slip is this long, and distances cost in proportion.
  if (text.size() > 100) return std::nullopt;
  const std::string word = absl::AsciiStrToLower(text);
  // Of equally near choices, one with the same letters is the likelier.
  const std::string_view closest = std::ranges::min(choices, {}, [&](std::string_view choice) {
    return std::pair(EditDistance(word, choice), !std::ranges::is_permutation(word, choice));
  });
  // Any further, and it is another word.
  const size_t distance = EditDistance(word, closest);
  if (distance <= word.size() / 3 + 1 && distance < word.size()) return closest;
  if (word.size() < 3) return std::nullopt;
  const auto longer = std::ranges::find_if(
      choices, [&](std::string_view choice) { return absl::StrContains(choice, word); });
  return longer == choices.end() ? std::nullopt : std::optional(*longer);
}

std::string Suggest(std::string_view text, std::span<const std::string_view> choices,
                    std::string_view prefix) {
  if (const auto nearest = Nearest(text, choices)) {
    return absl::StrCat("did you mean ", prefix, *nearest, "?");
  }
  return absl::StrCat("choose from ", prefix, absl::StrJoin(choices, absl::StrCat(", ", prefix)));
}

}  // namespace gradsync
