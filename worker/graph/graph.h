#ifndef GRADSYNC_WORKER_GRAPH_GRAPH_H_
#define GRADSYNC_WORKER_GRAPH_GRAPH_H_

#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

namespace gradsync {

// METIS and the sparse kernels count in 32 bits, and take each edge once from each end.
inline constexpr int64_t kMostNodes = std::numeric_limits<int32_t>::max() - 1;
inline constexpr int64_t kMostEdges = kMostNodes / 2;

// Compressed rows: row r is columns[offsets[r]] up to columns[offsets[r + 1]], in rising order.
struct Adjacency {
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> columns;

  int32_t rows() const { return static_cast<int32_t>(offsets.size()) - 1; }
  std::span<const int32_t> operator[](int32_t row) const {
    return {columns.data() + offsets[row], columns.data() + offsets[row + 1]};
  }
};

using Edge = std::pair<int32_t, int32_t>;

// Leaves each edge once, with its lower node first, in rising order. Self-loops go.
void Simplify(std::vector<Edge>& edges);

// Of simplified edges, which join their nodes both ways.
Adjacency AdjacencyOf(std::span<const Edge> edges, int32_t nodes);

Adjacency Transposed(const Adjacency& adjacency, int32_t columns);

// The sets that a labelled node is in, one bit each.
enum Role : int32_t { kTraining = 1, kValidation = 2, kTest = 4 };

// A graph whose nodes are to be classified, or one part of it. A part's nodes are numbered from 0:
// first its own, then its boundary, in the order of the parts that own them.
struct Graph {
  int features = 0;  // Of each node.
  int classes = 0;
  Adjacency neighbours;         // A row for each own node.
  std::vector<float> inputs;    // The features of each own and boundary node.
  std::vector<int32_t> labels;  // Of each own node; negative if it has none, and then no role.
  std::vector<int32_t> roles;

  // Of each own and boundary node, in the data. Empty if these are the data's own numbers.
  std::vector<int32_t> ids;

  // These are of a part alone.
  // Where each part's share of the boundary starts, from 0, and where the last one's ends.
  std::vector<int32_t> boundary_offsets;
  Adjacency shared;  // For each part, the own nodes that are in its boundary.
};

// Has these nodes of `whole`, in this order, of which the first `own` are its own. All their
// neighbours must be among the nodes.
Graph Subgraph(const Graph& whole, std::span<const int32_t> nodes, size_t own);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_GRAPH_H_
