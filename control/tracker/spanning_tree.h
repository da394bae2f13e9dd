#ifndef GRADSYNC_CONTROL_TRACKER_SPANNING_TREE_H_
#define GRADSYNC_CONTROL_TRACKER_SPANNING_TREE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace gradsync {

// Returns each node's parent, given each node's host. The tree is binary, with node 0 as its root.
// A host's nodes form a subtree, so a sum leaves each host once. The tree depends only on which
// nodes share a host, so a job that is run again adds in the same order.
std::vector<std::optional<int>> SpanningTree(std::span<const uint32_t> hosts);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_TRACKER_SPANNING_TREE_H_
