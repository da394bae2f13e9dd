#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "data/graph/graph.h"
#include "data/random.h"

namespace gradsync {
namespace {

// Sorts `values`, which must not be empty. Ties are broken at random: if the least value always
// won, one label would flood the graph.
int32_t MostCommon(std::vector<int32_t>& values, Random& random) {
  std::ranges::sort(values);
  int32_t best = 0;
  int64_t most = 0;
  int64_t ties = 0;
  for (auto run = values.begin(), end = run; run != values.end(); run = end) {
    end = std::find_if(run, values.end(), [&](int32_t value) { return value != *run; });
    if (end - run < most) continue;
    ties = std::exchange(most, end - run) == end - run ? ties + 1 : 1;
    if (random.Below(ties) == 0) best = *run;
  }
  return best;
}

// By label propagation: each node in turn joins the cluster that most of its neighbours are in.
std::vector<int32_t> FindClusters(const Adjacency& neighbours) {
  constexpr int kMostRounds = 12;
  constexpr int32_t kNodesPerMoveAtEnd = 50;  // It ends once only one node in this many moves.
  const int32_t nodes = neighbours.rows();
  std::vector<int32_t> clusters(nodes);
  std::iota(clusters.begin(), clusters.end(), 0);
  Random random(/*seed=*/0, /*stream=*/0);
  std::vector<int32_t> around;
  for (int round = 0, moves = nodes; round < kMostRounds && moves > nodes / kNodesPerMoveAtEnd;
       ++round) {
    moves = 0;
    for (int32_t node = 0; node < nodes; ++node) {
      around.resize(neighbours[node].size());
      std::ranges::transform(neighbours[node], around.begin(),
                             [&](int32_t other) { return clusters[other]; });
      if (around.empty()) continue;
      const int32_t chosen = MostCommon(around, random);
      moves += std::exchange(clusters[node], chosen) != chosen ? 1 : 0;
    }
  }
  return clusters;
}

}  // namespace

Graph WithLocality(const Graph& whole) {
  const std::vector<int32_t> clusters = FindClusters(whole.neighbours);
  std::vector<int32_t> order(clusters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t node) { return clusters[node]; });
  return Subgraph(whole, order, whole.neighbours.rows());
}

}  // namespace gradsync
