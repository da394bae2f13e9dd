#include "core/text_file.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

constexpr size_t kMaxBytes = 16 << 20;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

absl::Status Refuse(std::string_view where, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(where, ": ", cause));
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

void AppendUtf8(char32_t code, std::string& text) {
  constexpr uint8_t kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text.push_back(kLeads[trailing] | code >> 6 * trailing);
  while (trailing-- > 0) text.push_back(0x80 | (code >> 6 * trailing & 0x3F));
}

std::optional<std::string> FromUtf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  const auto take_unit = [&]() -> char32_t {
    const uint8_t high = bytes[big_endian ? 0 : 1], low = bytes[big_endian ? 1 : 0];
    bytes.remove_prefix(2);
    return high << 8 | low;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = take_unit();
    if (code >= 0xD800 && code < 0xE000) {
      const char32_t second = bytes.empty() ? 0 : take_unit();
      if (code >= 0xDC00 || second < 0xDC00 || second >= 0xE000) return std::nullopt;
      code = 0x10000 + ((code - 0xD800) << 10) + (second - 0xDC00);
    }
    AppendUtf8(code, text);
  }
  return text;
}

// The length of the UTF-8 character that `text` starts with, or 0 if it is malformed.
size_t Utf8Length(std::string_view text) {
  const uint8_t lead = text[0];
  if (lead < 0x80) return 1;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  // These bounds exclude overlong forms, surrogates and codes past U+10FFFF.
  const uint8_t second = text[1];
  if (second < (lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80)) return 0;
  if (second > (lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF)) return 0;
  for (size_t i = 2; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
  }
  return length;
}

bool IsBinary(char c) { return static_cast<uint8_t>(c) < '\t'; }

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadBytes(path));

  // UTF-16 without a mark shows in the zero byte of its first character, which is ASCII in
  // every format that we read.
  if (text.size() >= 2) {
    const bool big_endian = text.starts_with("\xFE\xFF") || text[0] == '\0';
    if (big_endian || text.starts_with("\xFF\xFE") || text[1] == '\0') {
      std::optional<std::string> decoded = FromUtf16(text, big_endian);
      if (!decoded) return Refuse(path, "is binary, or damaged UTF-16; expected text");
      text = *std::move(decoded);
    }
  }
  if (std::ranges::any_of(text, IsBinary)) return Refuse(path, "is binary; expected text");
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);

  int line = 1;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = Utf8Length(rest);
    if (length == 0) {
      return Refuse(absl::StrCat(path, ":", line), "is not UTF-8 or UTF-16; save it as UTF-8");
    }
    line += rest[0] == '\n';
    rest.remove_prefix(length);
  }
  return text;
}

}  // namespace gradsync
