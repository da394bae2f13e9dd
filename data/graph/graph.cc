#include "data/graph/graph.h"

#include <algorithm>
#include <numeric>

namespace gradsync {
namespace {

// `visit` must give the same entries both times, each row's in rising order.
template <typename Visit>
Adjacency Collect(int32_t rows, const Visit& visit) {
  Adjacency adjacency{std::vector<int32_t>(rows + 1)};
  std::vector<int32_t>& offsets = adjacency.offsets;
  visit([&](int32_t row, int32_t) { ++offsets[row + 1]; });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  adjacency.columns.resize(offsets.back());
  std::vector<int32_t> next = offsets;
  visit([&](int32_t row, int32_t column) { adjacency.columns[next[row]++] = column; });
  return adjacency;
}

}  // namespace

void Simplify(std::vector<Edge>& edges) {
  std::erase_if(edges, [](const Edge& edge) { return edge.first == edge.second; });
  for (auto& [from, to] : edges) {
    if (from > to) std::swap(from, to);
  }
  std::ranges::sort(edges);
  edges.erase(std::ranges::unique(edges).begin(), edges.end());
}

Adjacency AdjacencyOf(std::span<const Edge> edges, int32_t nodes) {
  return Collect(nodes, [&](const auto& add) {
    for (const auto& [low, high] : edges) {
      add(low, high);
      add(high, low);
    }
  });
}

Adjacency Transposed(const Adjacency& adjacency, int32_t columns) {
  return Collect(columns, [&](const auto& add) {
    for (int32_t row = 0; row < adjacency.rows(); ++row) {
      for (const int32_t column : adjacency[row]) add(column, row);
    }
  });
}

Graph Subgraph(const Graph& whole, std::span<const int32_t> nodes, size_t own) {
  Graph graph{.features = whole.features, .classes = whole.classes};
  std::vector<int32_t> places(whole.neighbours.rows());
  const size_t features = whole.features;
  graph.inputs.reserve(nodes.size() * features);
  for (int32_t place = 0; const int32_t node : nodes) {
    places[node] = place++;
    graph.ids.push_back(whole.ids.empty() ? node : whole.ids[node]);
    const std::span inputs = std::span(whole.inputs).subspan(node * features, features);
    graph.inputs.insert(graph.inputs.end(), inputs.begin(), inputs.end());
  }
  auto& [offsets, columns] = graph.neighbours;
  for (const int32_t node : nodes.first(own)) {
    graph.labels.push_back(whole.labels[node]);
    graph.roles.push_back(whole.roles[node]);
    for (const int32_t other : whole.neighbours[node]) columns.push_back(places[other]);
    std::sort(columns.begin() + offsets.back(), columns.end());
    offsets.push_back(static_cast<int32_t>(columns.size()));
  }
  return graph;
}

}  // namespace gradsync
