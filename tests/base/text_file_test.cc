#include "base/text_file.h"

#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <string_view>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gradsync {
namespace {

using ::testing::HasSubstr;

std::string Path() { return testing::TempDir() + "my tëxt " + std::to_string(getpid()); }

absl::StatusOr<std::string> ReadBack(const std::string& bytes) {
  std::ofstream(Path(), std::ios::binary) << bytes;
  absl::StatusOr<std::string> text = ReadTextFile(Path());
  std::remove(Path().c_str());
  return text;
}

std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes.push_back(big_endian ? unit >> 8 : unit);
    bytes.push_back(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

MATCHER_P(Refused, message, "") {
  *result_listener << arg.status();
  return absl::IsInvalidArgument(arg.status()) &&
         testing::Value(arg.status().message(), HasSubstr(message));
}

TEST(TextFileTest, GivesTheSameTextHoweverItWasSaved) {
  const std::string clean = "a é\n\n€ 𝄞\n";
  for (const std::string& saved :
       {clean, "\xEF\xBB\xBF" + clean, std::string("a é\r\n\r\n€ 𝄞\r\n"),
        std::string("a é\r\r€ 𝄞\r"), Utf16(u"\uFEFFa é\r\n\r\n€ 𝄞\r\n", false),
        Utf16(u"\uFEFFa é\n\n€ 𝄞\n", true)}) {
    EXPECT_EQ(ReadBack(saved).value_or("refused"), clean);
  }
  EXPECT_EQ(ReadBack("").value_or("refused"), "");
}

TEST(TextFileTest, KeepsWhatLooksLikeAPathInUtf16) {
  EXPECT_EQ(ReadBack(Utf16(u"\uFEFF//a/./b/../c//", false)).value_or("refused"), "//a/./b/../c//");
  EXPECT_EQ(ReadBack(Utf16(u"\uFEFF", true)).value_or("refused"), "");
}

TEST(TextFileTest, SaysHowToSaveUtf16WithoutAMark) {
  for (const bool big_endian : {false, true}) {
    EXPECT_THAT(ReadBack(Utf16(u"a é\n", big_endian)),
                Refused("UTF-16 without a byte-order mark; save it as UTF-8"));
  }
}

TEST(TextFileTest, NamesWhatIsNotText) {
  EXPECT_THAT(ReadTextFile(Path()), Refused(Path() + ": No such file"));
  EXPECT_THAT(ReadTextFile("/"), Refused("/: is a folder"));
  EXPECT_THAT(ReadBack("\177ELF\2\1"), Refused(Path() + ": is binary"));
  EXPECT_THAT(ReadBack(Utf16(u"\uFEFFab", false) + "c"), Refused("damaged UTF-16"));
  EXPECT_THAT(ReadBack(Utf16(u"\uFEFFa\xD834", false)), Refused("damaged UTF-16"));
  EXPECT_THAT(ReadBack(Utf16(u"\uFEFF\xD834z", true)), Refused("damaged UTF-16"));
  EXPECT_THAT(ReadBack(Utf16(u"\uFEFF\xDD1Ez", false)), Refused("damaged UTF-16"));
  EXPECT_THAT(ReadBack("\n\n\xED\xA0\x80"), Refused(Path() + ":3: is not UTF-8"));
  EXPECT_THAT(ReadBack("a\r\ncaf\xE9 noir"), Refused(Path() + ":2: is not UTF-8"));
  EXPECT_THAT(ReadBack(std::string((16 << 20) + 1, 'a')), Refused("16 MiB"));
}

}  // namespace
}  // namespace gradsync
