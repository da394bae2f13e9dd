#include "service/local_token.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/text_file.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

class LocalTokenTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(state.data()), nullptr);
    setenv("XDG_STATE_HOME", state.c_str(), 1);
  }

  void TearDown() override {
    unsetenv("XDG_STATE_HOME");
    std::filesystem::remove_all(state);
  }

  static std::string TokenFor(std::string_view address) {
    return FindLocalService(address).value_or(LocalService()).token;
  }

  std::string state = testing::TempDir() + "gradsync-state-XXXXXX";
};

TEST_F(LocalTokenTest, IsFoundForItsOwnAddressAlone) {
  const auto first = LocalToken::Offer({"127.0.0.1", 7420}, "first").value();
  const auto second = LocalToken::Offer({"::1", 7421}, "second").value();
  EXPECT_EQ(TokenFor("127.0.0.1:7420"), "first");
  EXPECT_EQ(TokenFor("[::1]:7421"), "second");
  for (const char* other : {"127.0.0.1:7421", "127.0.0.2:7420", "[::1]:7420", "node0:7420"})
    EXPECT_EQ(TokenFor(other), "") << other;
}

TEST_F(LocalTokenTest, LocalhostLeadsToTheOneAddressThatTheServiceHolds) {
  const auto first = LocalToken::Offer({"127.0.0.1", 7420}, "first").value();
  const auto second = LocalToken::Offer({"::1", 7421}, "second").value();
  EXPECT_EQ(FindLocalService("localhost:7420").value_or(LocalService()).address, "127.0.0.1:7420");
  EXPECT_EQ(FindLocalService("localhost:7421").value_or(LocalService()).address, "[::1]:7421");
}

TEST_F(LocalTokenTest, OnlyItsUserCanReadIt) {
  using std::filesystem::perms;
  const auto token = LocalToken::Offer({"127.0.0.1", 7420}, "secret").value();
  EXPECT_EQ(ReadTextFile(token->path()).value(), "secret\n");
  EXPECT_EQ(std::filesystem::status(token->path()).permissions(),
            perms::owner_read | perms::owner_write);
  EXPECT_EQ(std::filesystem::status(token->path().parent_path()).permissions(), perms::owner_all);
}

TEST_F(LocalTokenTest, GoesWithItsServiceEvenIfTheFileStays) {
  auto token = LocalToken::Offer({"127.0.0.1", 7420}, "old").value();
  const std::filesystem::path path = token->path();
  std::filesystem::create_hard_link(path, state + "/kept");
  token.reset();
  EXPECT_FALSE(std::filesystem::exists(path));
  std::filesystem::rename(state + "/kept", path);
  EXPECT_EQ(TokenFor("127.0.0.1:7420"), "");
  token = LocalToken::Offer({"127.0.0.1", 7420}, "new").value();
  EXPECT_EQ(TokenFor("127.0.0.1:7420"), "new");
}

TEST_F(LocalTokenTest, AFolderThatCannotBeWrittenIsNamedWithWhatToDo) {
  std::ofstream(state + "/gradsync") << "a file";
  const absl::Status status = LocalToken::Offer({"127.0.0.1", 7420}, "secret").status();
  EXPECT_THAT(status, FailsWith(state + "/gradsync/tokens"));
  EXPECT_THAT(status, FailsWith("give --token-file"));
}

}  // namespace
}  // namespace gradsync
