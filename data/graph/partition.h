#ifndef GRADSYNC_DATA_GRAPH_PARTITION_H_
#define GRADSYNC_DATA_GRAPH_PARTITION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "data/graph/graph.h"
#include "proto/graph.pb.h"

namespace gradsync {

// Both return each node's part, and give the same result on every host.

// Minimises the communication volume. A part of a very small graph may be empty.
absl::StatusOr<std::vector<int32_t>> CutByMetis(const Adjacency& neighbours, int parts);

// The parts' sizes differ by one node at most.
std::vector<int32_t> CutAtRandom(int32_t nodes, int parts, uint64_t seed);

// Makes the parts of a whole graph, one at a time.
class Cut {
 public:
  // `whole` must outlive this.
  Cut(const Graph& whole, std::vector<int32_t> owners, int parts);

  Graph Extract(int part) const;

  // Fills in every field but the digest.
  v1::Partition Describe() const;

 private:
  // Returns the part's boundary nodes, sorted by their owners and then by their ids.
  std::vector<int32_t> BoundaryOf(int part) const;

  // Returns the part's Graph::shared.
  Adjacency SharedBy(int part) const;

  const Graph& whole_;
  const std::vector<int32_t> owners_;
  std::vector<std::vector<int32_t>> members_;  // Of each part.
};

}  // namespace gradsync

#endif  // GRADSYNC_DATA_GRAPH_PARTITION_H_
