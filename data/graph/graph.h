#ifndef GRADSYNC_DATA_GRAPH_GRAPH_H_
#define GRADSYNC_DATA_GRAPH_GRAPH_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace gradsync {

// Compressed sparse rows: row r is columns[offsets[r]] up to columns[offsets[r + 1]], in rising
// order.
struct Adjacency {
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> columns;

  int32_t rows() const { return static_cast<int32_t>(offsets.size()) - 1; }
  std::span<const int32_t> operator[](int32_t row) const {
    return {columns.data() + offsets[row], columns.data() + offsets[row + 1]};
  }
};

using Edge = std::pair<int32_t, int32_t>;

// Removes self-loops and duplicates, puts each edge's lower node first, and sorts the edges.
void Simplify(std::vector<Edge>& edges);

// Takes simplified edges, and lists each under both of its nodes.
Adjacency AdjacencyOf(std::span<const Edge> edges, int32_t nodes);

Adjacency Transposed(const Adjacency& adjacency, int32_t columns);

// The sets that a labelled node is in, one bit each.
enum Role : int32_t { kTraining = 1, kValidation = 2, kTest = 4 };

// A graph whose nodes are to be classified, or one part of it. A part's nodes are numbered from 0:
// first its own, then its boundary, in the order of the parts that own them.
struct Graph {
  int features = 0;  // How many features each node has.
  int classes = 0;
  Adjacency neighbours;         // A row for each own node.
  std::vector<float> inputs;    // The features of each own and boundary node.
  std::vector<int32_t> labels;  // Of each own node; negative if it has none, and then no role.
  std::vector<int32_t> roles;

  // The id in the data of each own and boundary node. Empty if the nodes were not renumbered.
  std::vector<int32_t> ids;

  // Only a part has these two. The offsets say where each other part's nodes start within the
  // boundary, from 0, and where the last one's end.
  std::vector<int32_t> boundary_offsets;
  Adjacency shared;  // For each part, the own nodes that are in its boundary.
};

// Returns the graph of these nodes of `whole`, in this order. The first `own` of them are its own,
// and all their neighbours must be among `nodes`.
Graph Subgraph(const Graph& whole, std::span<const int32_t> nodes, size_t own);

// Renumbers a whole graph so that neighbours tend to have close numbers. Summing over a node's
// neighbours then finds most of them in the CPU's cache. The result's `ids` are the old numbers.
Graph WithLocality(const Graph& whole);

// A graph of communities, with exactly this many distinct edges. docs/training.md describes it.
Graph MakeSyntheticGraph(int32_t nodes, int64_t edges, uint64_t seed);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_GRAPH_GRAPH_H_
