#include "base/address.h"

#include "tests/status_matchers.h"

namespace gradsync {
namespace {

TEST(Address, ReadsWhatItWrites) {
  for (const char* text : {"node1:7000", "[::1]:0"})
    EXPECT_EQ(ParseAddress(text)->ToString(), text);
  for (const char* text : {"node1", ":1", "::1:80", "a:65536", "a:b"}) {
    EXPECT_THAT(ParseAddress(text).status(), FailsWith("HOST:PORT"));
  }
}

}  // namespace
}  // namespace gradsync
