#ifndef GRADSYNC_WORKER_GRAPH_PARTITION_H_
#define GRADSYNC_WORKER_GRAPH_PARTITION_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/graph.pb.h"
#include "worker/graph/graph.h"

namespace gradsync {

// Both give each node's part, and the same on every host.

// Of the least communication volume that METIS finds. A part of a very small graph may be empty.
absl::StatusOr<std::vector<int32_t>> CutByMetis(const Adjacency& neighbours, int parts);

// The parts' sizes differ by one node at most.
std::vector<int32_t> CutAtRandom(int32_t nodes, int parts, uint64_t seed);

// Makes the parts of a whole graph, one at a time.
class Cut {
 public:
  // `whole` must outlive this.
  Cut(const Graph& whole, std::vector<int32_t> owners, int parts);

  Graph Extract(int part) const;

  // All but the digest.
  v1::Partition Describe() const;

 private:
  // In the order of their owners, and then of their ids.
  std::vector<int32_t> BoundaryOf(int part) const;

  // Calls `visit` with each of the part's nodes, by its place there, and each other part in whose
  // boundary it is.
  template <typename Visit>
  void ForEachShared(int part, const Visit& visit) const;

  const Graph& whole_;
  const std::vector<int32_t> owners_;
  std::vector<std::vector<int32_t>> members_;  // Of each part.
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_PARTITION_H_
