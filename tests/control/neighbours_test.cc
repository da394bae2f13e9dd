#include "control/tracker/neighbours.h"

#include <gtest/gtest.h>

#include <string>

#include "control/access.h"

namespace gradsync {
namespace {

constexpr uint32_t kLocal = 0x7f000001;
constexpr uint32_t kRootHost = 0x0a000001;
constexpr uint32_t kOtherHost = 0x0a000002;

uint32_t CoordinatorAsSeen(uint32_t sent, uint32_t sender) {
  const Invitation invitation{{sent, 7}, NewToken(), "root"};
  return Invitation::Decode(invitation.Encode(), {sender}).value().coordinator.ip;
}

TEST(Invitation, ReadsWhatItWrites) {
  const Invitation sent{{kRootHost, 7}, NewToken(), "worker 0 on node1 (pid 7)"};
  const Invitation read = Invitation::Decode(sent.Encode(), {kOtherHost}).value();
  EXPECT_EQ(read.coordinator, sent.coordinator);
  EXPECT_EQ(read.token, sent.token);
  EXPECT_EQ(read.root_name, sent.root_name);
}

TEST(Invitation, LeadsToTheRootsHostFromEveryHost) {
  EXPECT_EQ(CoordinatorAsSeen(0, kRootHost), kRootHost);
  EXPECT_EQ(CoordinatorAsSeen(0, kLocal), kLocal);
  EXPECT_EQ(CoordinatorAsSeen(kLocal, kRootHost), kRootHost);
  EXPECT_EQ(CoordinatorAsSeen(kLocal, kLocal + 1), kLocal);
  EXPECT_EQ(CoordinatorAsSeen(kRootHost, kLocal), kRootHost);
}

TEST(Invitation, AMalformedTokenIsRefused) {
  EXPECT_FALSE(Invitation::Decode(std::string(Invitation::kBytes, '\n'), {kRootHost}));
}

}  // namespace
}  // namespace gradsync
