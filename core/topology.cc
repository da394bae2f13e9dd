#include "core/topology.h"

#include <map>
#include <string_view>
#include <utility>

namespace gradsync {
namespace {

// Returns entry `number` of `list`, whose entries are numbered from `first`, wrapping around in
// both directions.
template <typename List>
const auto& Cyclic(const List& list, int first, int number) {
  const int size = static_cast<int>(list.size());
  return list[((number - first) % size + size) % size];
}

}  // namespace

Topology::Topology(std::span<const Site> sites) : places_(sites.size()) {
  std::map<std::string_view, size_t> rack_by_name;
  std::map<std::string_view, std::pair<size_t, size_t>> host_by_name;
  for (int rank = 0; const Site& site : sites) {
    if (!host_by_name.contains(site.host)) {
      const size_t rack = rack_by_name.try_emplace(site.rack, racks_.size()).first->second;
      if (rack == racks_.size()) racks_.emplace_back();
      host_by_name[site.host] = {rack, racks_[rack].size()};
      racks_[rack].emplace_back();
    }
    const auto [rack, host] = host_by_name[site.host];
    racks_[rack][host].push_back(rank++);
  }
  for (int rack = 0; rack < std::ssize(racks_); ++rack) {
    for (int host = 0; host < std::ssize(racks_[rack]); ++host, ++hosts_) {
      for (const int rank : racks_[rack][host]) {
        places_[rank] = {rack, host, hosts_, workers()};
        order_.push_back(rank);
      }
    }
  }
}

int Topology::DelegateOf(const Host& host, int rank) const {
  return Cyclic(host, PositionOf(host.front()), PositionOf(rank));
}

int Topology::DelegateOf(const Rack& rack, int rank) const {
  return DelegateOf(Cyclic(rack, places_[rack.front().front()].host, places_[rank].host), rank);
}

}  // namespace gradsync
