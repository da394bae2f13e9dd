#include "base/text_file.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "utf8_validity.h"

namespace gradsync {
namespace {

constexpr size_t kMaxBytes = 16 << 20;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr std::string_view kUtf16LittleEndianMark = "\xFF\xFE";
constexpr std::string_view kUtf16BigEndianMark = "\xFE\xFF";

absl::Status Refuse(std::string_view where, std::string_view cause) {
  return InvalidArgument(where, ": ", cause);
}

// Reads to the end instead of asking for the size, so that pipes work too.
absl::StatusOr<std::string> ReadBytes(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return Refuse(path, std::generic_category().message(errno));
  absl::Cleanup close = [file] { std::fclose(file); };
  std::string bytes;
  char block[16 << 10];
  while (const size_t count = std::fread(block, 1, sizeof block, file)) {
    bytes.append(block, count);
    if (bytes.size() > kMaxBytes) return Refuse(path, "is over the 16 MiB limit for a text file");
  }
  if (std::ferror(file) == 0) return bytes;
  return Refuse(
      path, errno == EISDIR ? "is a folder, not a file" : std::generic_category().message(errno));
}

// Converts UTF-16 that starts with a byte-order mark to UTF-8. Returns nothing if it is malformed.
//
// std::filesystem::path has the standard library's only such conversion that is not deprecated. It
// needs no locale, and unlike iconv loads no module, which a slim container image may lack.
std::optional<std::string> FromUtf16(std::string_view bytes) {
  static_assert(std::endian::native == std::endian::little);
  if (bytes.size() % 2 != 0) return std::nullopt;
  std::u16string units(bytes.size() / 2, 0);
  if (bytes.starts_with(kUtf16BigEndianMark)) {
    swab(bytes.data(), units.data(), std::ssize(bytes));
  } else {
    std::memcpy(units.data(), bytes.data(), bytes.size());
  }
  try {
    return std::filesystem::path(units).string();
  } catch (const std::filesystem::filesystem_error&) {
    return std::nullopt;
  }
}

bool IsBinary(char c) { return static_cast<uint8_t>(c) < '\t'; }

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadBytes(path));
  if (text.starts_with(kUtf16LittleEndianMark) || text.starts_with(kUtf16BigEndianMark)) {
    std::optional<std::string> decoded = FromUtf16(text);
    if (!decoded) return Refuse(path, "is binary, or damaged UTF-16; expected text");
    text = *std::move(decoded);
  }
  if (std::ranges::any_of(text, IsBinary)) {
    return Refuse(path, "is binary, or UTF-16 without a byte-order mark; save it as UTF-8 text");
  }
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);

  const std::string_view valid(text.data(), utf8_range::SpanStructurallyValid(text));
  if (valid.size() == text.size()) return text;
  return Refuse(absl::StrCat(path, ":", 1 + std::ranges::count(valid, '\n')),
                "is not UTF-8 or UTF-16; save it as UTF-8");
}

std::string ReadProcField(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key))
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "";
}

}  // namespace gradsync
