#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "data/graph/graph.h"
#include "data/random.h"

namespace gradsync {
namespace {

constexpr int kFeatures = 128;
constexpr int kClasses = 8;
constexpr int32_t kCommunityNodes = 500;
constexpr int kEdgesPerGlobalEdge = 20;  // A global edge may join two communities.
// The noise has amplitude 1. This is so weak that a node needs its neighbours' features to be
// classified well.
constexpr float kSignal = 0.06F;

enum Stream { kOrder, kEdges, kInputs };

float Noise(Random& random) { return static_cast<float>(random.Next() >> 40) / (1 << 23) - 1; }

// Communities are runs of a shuffled order, so that a node's id tells nothing of its neighbours'.
class Communities {
 public:
  Communities(int32_t nodes, uint64_t seed)
      : count_(std::min(nodes, std::max(kClasses, nodes / kCommunityNodes))), order_(nodes) {
    std::iota(order_.begin(), order_.end(), 0);
    Random(seed, kOrder).Shuffle(std::span(order_));
  }

  int count() const { return count_; }

  std::span<const int32_t> operator[](int64_t community) const {
    const auto start = [&](int64_t index) { return index * std::ssize(order_) / count_; };
    return {order_.begin() + start(community), order_.begin() + start(community + 1)};
  }

  std::span<const int32_t> everyone() const { return order_; }

 private:
  const int count_;
  std::vector<int32_t> order_;
};

std::vector<Edge> DrawEdges(const Communities& communities, int64_t count, uint64_t seed) {
  Random random(seed, kEdges);
  std::vector<Edge> edges;
  edges.reserve(count);
  // Each round draws again for the duplicates of the last. Communities may be full by the third.
  for (int round = 0; std::ssize(edges) < count; ++round) {
    while (std::ssize(edges) < count) {
      const bool is_global = round >= 2 || random.Below(kEdgesPerGlobalEdge) == 0;
      const std::span<const int32_t> among =
          is_global ? communities.everyone() : communities[random.Below(communities.count())];
      const int32_t from = among[random.Below(std::ssize(among))];
      edges.emplace_back(from, among[random.Below(std::ssize(among))]);
    }
    Simplify(edges);
  }
  return edges;
}

}  // namespace

Graph MakeSyntheticGraph(int32_t nodes, int64_t edges, uint64_t seed) {
  const Communities communities(nodes, seed);
  Graph graph{.features = kFeatures,
              .classes = kClasses,
              .neighbours = AdjacencyOf(DrawEdges(communities, edges, seed), nodes),
              .labels = std::vector<int32_t>(nodes),
              .roles = std::vector<int32_t>(nodes)};
  for (int community = 0; community < communities.count(); ++community) {
    for (const int32_t node : communities[community]) graph.labels[node] = community % kClasses;
  }
  // In the shuffled order, so that even the smallest graph has a node to train on.
  constexpr std::array kRolesInTurn = {kTraining, kValidation, kTraining, kTest, kTraining};
  for (size_t place = 0; const int32_t node : communities.everyone())
    graph.roles[node] = kRolesInTurn[place++ % kRolesInTurn.size()];

  Random random(seed, kInputs);
  std::vector<float> centres(size_t{kClasses} * kFeatures);
  for (float& centre : centres) centre = kSignal * Noise(random);
  graph.inputs.reserve(size_t{kFeatures} * nodes);
  for (const int32_t label : graph.labels) {
    for (const float centre : std::span(centres).subspan(size_t{kFeatures} * label, kFeatures))
      graph.inputs.push_back(centre + Noise(random));
  }
  return graph;
}

}  // namespace gradsync
