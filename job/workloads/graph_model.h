#ifndef GRADSYNC_JOB_WORKLOADS_GRAPH_MODEL_H_
#define GRADSYNC_JOB_WORKLOADS_GRAPH_MODEL_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

namespace gradsync {

// METIS and the sparse kernels count in 32 bits, and take each edge once from each end.
inline constexpr int64_t kMostNodes = std::numeric_limits<int32_t>::max() - 1;
inline constexpr int64_t kMostEdges = kMostNodes / 2;

// Beyond half of all pairs of nodes, drawing a new edge takes too many tries.
constexpr int64_t MostSyntheticEdges(int64_t nodes) { return nodes * (nodes - 1) / 4; }

// The default of --edges.
constexpr int64_t UsualSyntheticEdges(int64_t nodes) {
  return std::min({10 * nodes, MostSyntheticEdges(nodes), kMostEdges});
}

// The folder of an Open Graph Benchmark data set, given that folder or one of its splits.
std::string OgbRootOf(const std::string& data);

}  // namespace gradsync

#endif  // GRADSYNC_JOB_WORKLOADS_GRAPH_MODEL_H_
