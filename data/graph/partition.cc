#include "data/graph/partition.h"

#include <metis.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "data/random.h"

namespace gradsync {
namespace {

static_assert(std::is_same_v<idx_t, int32_t>, "METIS must be built with indices of 32 bits");

constexpr uint64_t kCutStream = 100;

double Balance(const v1::Partition& partition, int64_t (v1::Partition::Part::*count)() const) {
  double most = 0;
  double all = 0;
  for (const v1::Partition::Part& part : partition.parts()) {
    most = std::max(most, static_cast<double>((part.*count)()));
    all += static_cast<double>((part.*count)());
  }
  return all > 0 ? most * partition.parts_size() / all : 1;
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> CutByMetis(const Adjacency& neighbours, int parts) {
  idx_t nodes = neighbours.rows();
  // METIS fails on these, and any cut is as good as another.
  if (parts == 1 || neighbours.columns.empty()) return CutAtRandom(nodes, parts, /*seed=*/0);
  std::array<idx_t, METIS_NOPTIONS> options{};
  METIS_SetDefaultOptions(options.data());
  options[METIS_OPTION_OBJTYPE] = METIS_OBJTYPE_VOL;
  options[METIS_OPTION_SEED] = 1;
  std::vector<int32_t> owners(nodes);
  idx_t constraints = 1;
  idx_t volume = 0;
  // METIS only reads the graph.
  const int status = METIS_PartGraphKway(
      &nodes, &constraints, const_cast<idx_t*>(neighbours.offsets.data()),
      const_cast<idx_t*>(neighbours.columns.data()), /*vwgt=*/nullptr, /*vsize=*/nullptr,
      /*adjwgt=*/nullptr, &parts, /*tpwgts=*/nullptr, /*ubvec=*/nullptr, options.data(), &volume,
      owners.data());
  if (status == METIS_OK) return owners;
  return absl::InternalError(
      absl::StrCat("METIS ", status == METIS_ERROR_MEMORY ? "ran out of memory" : "failed",
                   "; try --partition random"));
}

std::vector<int32_t> CutAtRandom(int32_t nodes, int parts, uint64_t seed) {
  std::vector<int32_t> owners(nodes);
  Random random(seed, kCutStream);
  for (int32_t node = 0; node < nodes; ++node) {
    owners[node] = node % parts;
    std::swap(owners[node], owners[random.Below(node + 1)]);
  }
  return owners;
}

Cut::Cut(const Graph& whole, std::vector<int32_t> owners, int parts)
    : whole_(whole), owners_(std::move(owners)), members_(parts) {
  for (int32_t node = 0; node < std::ssize(owners_); ++node)
    members_[owners_[node]].push_back(node);
}

std::vector<int32_t> Cut::BoundaryOf(int part) const {
  std::vector<bool> found(owners_.size());
  std::vector<int32_t> boundary;
  for (const int32_t node : members_[part]) {
    for (const int32_t other : whole_.neighbours[node]) {
      if (owners_[other] == part || found[other]) continue;
      found[other] = true;
      boundary.push_back(other);
    }
  }
  std::ranges::sort(boundary, {}, [&](int32_t node) { return std::pair(owners_[node], node); });
  return boundary;
}

// Edges go both ways, so a node is in the boundary of each of its neighbours' parts.
Adjacency Cut::SharedBy(int part) const {
  Adjacency other_parts;  // A row for each of the part's nodes.
  std::vector<int32_t> last_shared(members_.size(), -1);
  for (const int32_t node : members_[part]) {
    for (const int32_t other : whole_.neighbours[node]) {
      const int32_t owner = owners_[other];
      if (owner != part && std::exchange(last_shared[owner], node) != node)
        other_parts.columns.push_back(owner);
    }
    other_parts.offsets.push_back(static_cast<int32_t>(other_parts.columns.size()));
  }
  return Transposed(other_parts, static_cast<int32_t>(members_.size()));
}

Graph Cut::Extract(int part) const {
  std::vector<int32_t> nodes = members_[part];
  std::vector<int32_t> boundary_offsets(members_.size() + 1);
  for (const int32_t node : BoundaryOf(part)) {
    nodes.push_back(node);
    ++boundary_offsets[owners_[node] + 1];
  }
  std::partial_sum(boundary_offsets.begin(), boundary_offsets.end(), boundary_offsets.begin());
  Graph graph = Subgraph(whole_, nodes, members_[part].size());
  graph.boundary_offsets = std::move(boundary_offsets);

  graph.shared = SharedBy(part);
  return graph;
}

v1::Partition Cut::Describe() const {
  v1::Partition partition;
  int64_t cut_ends = 0;
  for (int index = 0; index < std::ssize(members_); ++index) {
    v1::Partition::Part& part = *partition.add_parts();
    part.set_nodes(std::ssize(members_[index]));
    part.set_boundary_nodes(std::ssize(BoundaryOf(index)));
    part.set_shared_nodes(std::ssize(SharedBy(index).columns));
    for (const int32_t node : members_[index]) {
      part.set_neighbours(part.neighbours() + std::ssize(whole_.neighbours[node]));
      part.set_training_nodes(part.training_nodes() + ((whole_.roles[node] & kTraining) != 0));
      cut_ends += std::ranges::count_if(whole_.neighbours[node],
                                        [&](int32_t other) { return owners_[other] != index; });
    }
    partition.set_training_nodes(partition.training_nodes() + part.training_nodes());
  }
  partition.set_nodes(whole_.neighbours.rows());
  partition.set_edges(std::ssize(whole_.neighbours.columns) / 2);
  partition.set_cut_edges(cut_ends / 2);
  partition.set_features(whole_.features);
  partition.set_classes(whole_.classes);
  partition.set_node_balance(Balance(partition, &v1::Partition::Part::nodes));
  partition.set_edge_balance(Balance(partition, &v1::Partition::Part::neighbours));
  return partition;
}

}  // namespace gradsync
