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

TEST(LayOut, WithoutServerHostsServersTakeIdleHostsOrElseJoinTheWorkers) {
  const std::vector<Host> hosts = {{"a", 2}, {"b", 1}, {"c", 1}};
  EXPECT_EQ(*LayOut(hosts, 1, 3), (Shares{{"a", {0}}, {"b", {}, {0, 2}}, {"c", {}, {1}}}));
  EXPECT_EQ(*LayOut(hosts, 4, 2), (Shares{{"a", {0, 1}, {0}}, {"b", {2}, {1}}, {"c", {3}}}));
}

}  // namespace

}  // namespace gradsync
