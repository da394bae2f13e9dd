#include "control/member.h"

#include <chrono>
#include <future>
#include <memory>

#include "control/coordinator.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

// A failed job of two workers, of which only the first has stopped using NCCL.
class AwaitNcclUnused : public testing::Test {
 protected:
  void SetUp() override {
    auto other = std::async(std::launch::async, [&] { return JoinUsingNccl(1); });
    first = JoinUsingNccl(0);
    second = other.get();
    coordinator->Fail(absl::InternalError("broken"));
    first->SetUsesNccl(false);
  }

  std::shared_ptr<Member> JoinUsingNccl(int rank) const {
    auto member = Member::Join({.coordinator = coordinator->address(), .index = rank}).value();
    member->SetUsesNccl(true);
    EXPECT_OK(member->Agree({}));
    return member;
  }

  std::future<void> Await(absl::Duration limit) const {
    return std::async(std::launch::async, [this, limit] { first->AwaitNcclUnused(limit); });
  }

  static bool Ends(const std::future<void>& wait, int milliseconds = 20'000) {
    return wait.wait_for(std::chrono::milliseconds(milliseconds)) == std::future_status::ready;
  }

  std::unique_ptr<Coordinator> coordinator =
      Coordinator::Start({"127.0.0.1"}, {.workers = 2}, nullptr).value();
  std::shared_ptr<Member> first;
  std::shared_ptr<Member> second;
};

TEST_F(AwaitNcclUnused, EndsWhenThePeerAcknowledges) {
  const std::future<void> wait = Await(absl::Seconds(40));
  EXPECT_FALSE(Ends(wait, /*milliseconds=*/400));
  second->SetUsesNccl(false);
  EXPECT_TRUE(Ends(wait));
}

TEST_F(AwaitNcclUnused, EndsAtItsLimit) { EXPECT_TRUE(Ends(Await(absl::Milliseconds(100)))); }

TEST_F(AwaitNcclUnused, EndsSoonAfterTheCoordinatorIsLost) {
  const std::future<void> wait = Await(absl::Seconds(40));
  coordinator.reset();
  EXPECT_TRUE(Ends(wait));
}

}  // namespace
}  // namespace gradsync
