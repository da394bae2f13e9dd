#include "data/graph/partition.h"

#include <algorithm>
#include <set>
#include <vector>

#include "data/graph/graph.h"
#include "job/workloads/graph_model.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using testing::Each;
using testing::ElementsAreArray;
using testing::Lt;
using testing::UnorderedElementsAreArray;

std::vector<int32_t> IdsOf(const Graph& part, std::span<const int32_t> places) {
  std::vector<int32_t> ids;
  for (const int32_t place : places) ids.push_back(part.ids[place]);
  return ids;
}

void ExpectPartOf(const Graph& whole, const Graph& part) {
  std::set<int32_t> needed;
  for (int32_t place = 0; place < part.neighbours.rows(); ++place) {
    const int32_t node = part.ids[place];
    const std::vector<int32_t> neighbours = IdsOf(part, part.neighbours[place]);
    EXPECT_THAT(neighbours, UnorderedElementsAreArray(whole.neighbours[node]));
    EXPECT_EQ(part.labels[place], whole.labels[node]);
    needed.insert(node);
    needed.insert(neighbours.begin(), neighbours.end());
  }
  EXPECT_EQ(part.ids.size(), needed.size());
  for (size_t place = 0; place < part.ids.size(); ++place) {
    EXPECT_EQ(part.inputs[place * whole.features],
              whole.inputs[static_cast<size_t>(part.ids[place]) * whole.features]);
  }
}

TEST(Partition, WhatOnePartSharesIsAnothersBoundaryInTheSameOrder) {
  const Graph whole = MakeSyntheticGraph(300, 900, /*seed=*/1);
  for (const auto& owners : {CutAtRandom(300, 5, 1), CutByMetis(whole.neighbours, 5).value()}) {
    const Cut cut(whole, owners, 5);
    for (int to = 0; to < 5; ++to) {
      const Graph part = cut.Extract(to);
      ExpectPartOf(whole, part);
      const std::span boundary = std::span(part.ids).subspan(part.neighbours.rows());
      EXPECT_EQ(cut.Describe().parts(to).boundary_nodes(), boundary.size());
      for (int from = 0; from < 5; ++from) {
        const Graph other = cut.Extract(from);
        EXPECT_THAT(IdsOf(other, other.shared[to]),
                    ElementsAreArray(boundary.begin() + part.boundary_offsets[from],
                                     boundary.begin() + part.boundary_offsets[from + 1]));
      }
    }
  }
}

TEST(Partition, MetisFindsTheCommunitiesAndBothAreBalanced) {
  const Graph whole = MakeSyntheticGraph(4001, 20'000, /*seed=*/2);
  const v1::Partition metis = Cut(whole, CutByMetis(whole.neighbours, 4).value(), 4).Describe();
  const v1::Partition random = Cut(whole, CutAtRandom(4001, 4, /*seed=*/2), 4).Describe();
  EXPECT_NEAR(random.cut_edges(), 15'000, 500);
  EXPECT_LT(metis.cut_edges(), 1500);
  EXPECT_DOUBLE_EQ(random.node_balance(), 1001 / 1000.25);
  EXPECT_LT(metis.node_balance(), 1.04);
}

TEST(Partition, MetisTakesTinyAndEdgelessGraphs) {
  for (int nodes = 2; nodes < 12; ++nodes) {
    for (int parts = 1; parts <= nodes; ++parts) {
      const Graph whole = MakeSyntheticGraph(nodes, nodes / 4, /*seed=*/parts);
      EXPECT_THAT(CutByMetis(whole.neighbours, parts).value(), Each(Lt(parts)));
    }
  }
}

TEST(Locality, KeepsTheGraphAndBringsNeighboursTogether) {
  const Graph whole = MakeSyntheticGraph(10'000, 100'000, /*seed=*/5);
  const Graph ordered = WithLocality(whole);
  ExpectPartOf(whole, ordered);
  const auto near_share = [](const Adjacency& neighbours) {
    double near = 0;
    for (int32_t node = 0; node < neighbours.rows(); ++node) {
      for (const int32_t other : neighbours[node]) near += std::abs(node - other) < 500 ? 1 : 0;
    }
    return near / static_cast<double>(neighbours.columns.size());
  };
  EXPECT_LT(near_share(whole.neighbours), 0.15);
  EXPECT_GT(near_share(ordered.neighbours), 0.85);
}

TEST(SyntheticGraph, HasJustTheEdgesAskedForAndFollowsItsSeed) {
  for (const int64_t edges : {int64_t{0}, int64_t{1000}, MostSyntheticEdges(100)})
    EXPECT_EQ(MakeSyntheticGraph(100, edges, 3).neighbours.columns.size(), 2 * edges);
  EXPECT_EQ(MakeSyntheticGraph(50, 99, 3).inputs, MakeSyntheticGraph(50, 99, 3).inputs);
  EXPECT_NE(MakeSyntheticGraph(50, 99, 3).neighbours.columns,
            MakeSyntheticGraph(50, 99, 4).neighbours.columns);
}

}  // namespace
}  // namespace gradsync
