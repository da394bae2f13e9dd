#ifndef GRADSYNC_WORKER_GRAPH_SYNTHETIC_GRAPH_H_
#define GRADSYNC_WORKER_GRAPH_SYNTHETIC_GRAPH_H_

#include <algorithm>
#include <cstdint>

#include "worker/graph/graph.h"

namespace gradsync {

// Beyond half of all pairs, drawing a new one takes too many tries.
constexpr int64_t MostSyntheticEdges(int64_t nodes) { return nodes * (nodes - 1) / 4; }

constexpr int64_t UsualSyntheticEdges(int64_t nodes) {
  return std::min({10 * nodes, MostSyntheticEdges(nodes), kMostEdges});
}

// A graph of communities, with exactly this many distinct edges. docs/graphs.md describes it.
Graph MakeSyntheticGraph(int32_t nodes, int64_t edges, uint64_t seed);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_SYNTHETIC_GRAPH_H_
