#include "base/environment.h"

#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "tests/status_matchers.h"

namespace gradsync {
namespace {

TEST(ChangeEnvironment, SetsReplacesRemovesAndUndoes) {
  setenv("GRADSYNC_TEST_REPLACED", "old", /*replace=*/1);
  setenv("GRADSYNC_TEST_REMOVED", "", /*replace=*/1);
  const EnvironmentChanges undo = ChangeEnvironment({{"GRADSYNC_TEST_NEW", "a=b"},
                                                     {"GRADSYNC_TEST_REPLACED", "new"},
                                                     {"GRADSYNC_TEST_REMOVED", std::nullopt}});
  EXPECT_STREQ(std::getenv("GRADSYNC_TEST_NEW"), "a=b");
  EXPECT_STREQ(std::getenv("GRADSYNC_TEST_REPLACED"), "new");
  EXPECT_EQ(std::getenv("GRADSYNC_TEST_REMOVED"), nullptr);

  setenv("GRADSYNC_TEST_MEANWHILE", "kept", /*replace=*/1);
  ChangeEnvironment(undo);
  EXPECT_EQ(std::getenv("GRADSYNC_TEST_NEW"), nullptr);
  EXPECT_STREQ(std::getenv("GRADSYNC_TEST_REPLACED"), "old");
  EXPECT_STREQ(std::getenv("GRADSYNC_TEST_REMOVED"), "");
  EXPECT_STREQ(std::getenv("GRADSYNC_TEST_MEANWHILE"), "kept");
}

TEST(ChangeEnvironment, LeavesAListThatAReaderHoldsAsItWas) {
  const auto entries_of = [](char** list) {
    std::vector<std::string> entries;
    for (; *list != nullptr; ++list) entries.emplace_back(*list);
    return entries;
  };
  ChangeEnvironment({{"GRADSYNC_TEST_HELD", "first"}});
  char** const held = environ;
  const std::vector<std::string> before = entries_of(held);
  for (int i = 0; i < 100; ++i) {
    ChangeEnvironment(
        {{"GRADSYNC_TEST_HELD", std::nullopt}, {"GRADSYNC_TEST_" + std::to_string(i), "1"}});
  }
  EXPECT_EQ(entries_of(held), before);
}

}  // namespace
}  // namespace gradsync
