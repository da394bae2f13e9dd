// A graph's folder. The input is its files, each after its length in a byte. Those after the
// first four are left out if they are empty.

#include <algorithm>
#include <cmath>

#include "data/graph/ogb.h"
#include "tests/fuzz/fuzz.h"

namespace gradsync::graph_fuzz {

void Fuzz(Input input) {
  const Scratch folder;
  for (const char* name :
       {"raw/node-feat.csv", "raw/node-label.csv", "split/a/train.csv", "raw/edge.csv"}) {
    folder.Write(name, input.Take(input.Number(1)));
  }
  for (const char* name : {"split/a/test.csv", "raw/num-node-list.csv", "raw/num-edge-list.csv"}) {
    if (const auto text = input.Take(input.Number(1)); !text.empty()) folder.Write(name, text);
  }
  const absl::StatusOr<Graph> graph = ReadOgb(FindOgbFiles(folder.path()).value());
  if (!Accepted(graph.status(), folder.path().string())) return;
  const int32_t nodes = graph->neighbours.rows();
  Require(std::ssize(graph->inputs) == int64_t{nodes} * graph->features);
  Require(graph->features > 0 && !graph->neighbours.columns.empty());
  for (const float value : graph->inputs) Require(std::isfinite(value));
  for (int32_t node = 0; node < nodes; ++node) {
    Require(graph->labels[node] < graph->classes);
    Require(graph->roles[node] == 0 || graph->labels[node] >= 0);
    for (const int32_t other : graph->neighbours[node])
      Require(other != node && std::ranges::count(graph->neighbours[other], node) == 1);
  }
}

const FuzzTarget kTarget("graph", Fuzz);

}  // namespace gradsync::graph_fuzz
