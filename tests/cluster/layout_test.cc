#include "cluster/layout.h"

#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using Shares = std::vector<HostShare>;

TEST(LayOut, FillsSlotsInOrderAndGivesServersTheirOwnHosts) {
  const std::vector<Host> hosts = {{"s1", 1, true}, {"a", 2}, {"b", 2}, {"c", 2}, {"s2", 1, true}};
  EXPECT_EQ(*LayOut(hosts, 3, 3),
            (Shares{{"a", {0, 1}}, {"b", {2}}, {"s1", {}, {0, 2}}, {"s2", {}, {1}}}));
  EXPECT_EQ(*LayOut(hosts, 1, 0), (Shares{{"a", {0}}}));
  EXPECT_THAT(LayOut(hosts, 7, 0).status(), FailsWith("the hostfile has 6"));
}

TEST(LayOut, WithoutServerHostsServersJoinTheWorkers) {
  EXPECT_EQ(*LayOut({{"a", 1}, {"b", 1}, {"idle", 1}}, 2, 3),
            (Shares{{"a", {0}, {0, 2}}, {"b", {1}, {1}}}));
}

}  // namespace

}  // namespace gradsync
