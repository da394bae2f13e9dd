#ifndef GRADSYNC_CORE_TOPOLOGY_H_
#define GRADSYNC_CORE_TOPOLOGY_H_

#include <span>
#include <string>
#include <vector>

namespace gradsync {

// Where a rank runs. Equal names mean the same host or rack. If a host's ranks name different
// racks, its lowest rank decides.
struct Site {
  std::string host;
  std::string rack;
};

// A job's ranks by host, and its hosts by rack, each in order of its lowest rank.
class Topology {
 public:
  using Host = std::vector<int>;
  using Rack = std::vector<Host>;

  // One site for each rank.
  explicit Topology(std::span<const Site> sites);

  // Puts all workers on one host.
  explicit Topology(int workers = 1) : Topology(std::vector<Site>(workers)) {}

  const std::vector<Rack>& racks() const { return racks_; }
  int hosts() const { return hosts_; }
  int workers() const { return static_cast<int>(order_.size()); }

  // Every rank, host after host and rack after rack: a ring in this order enters each just once.
  const std::vector<int>& order() const { return order_; }

  const Rack& RackOf(int rank) const { return racks_[places_[rank].rack]; }
  const Host& HostOf(int rank) const { return RackOf(rank)[places_[rank].host_in_rack]; }

  // The rank's index in order().
  int PositionOf(int rank) const { return places_[rank].position; }

  // Returns the rank of a host or rack that handles its traffic with `rank`. That is `rank` itself
  // if it is a member. The role rotates over a host's ranks, and over a rack's hosts, to balance
  // the load.
  int DelegateOf(const Host& host, int rank) const;
  int DelegateOf(const Rack& rack, int rank) const;

 private:
  struct Place {
    int rack = 0;
    int host_in_rack = 0;
    int host = 0;  // Counted over all racks.
    int position = 0;
  };

  std::vector<Rack> racks_;
  std::vector<int> order_;
  std::vector<Place> places_;
  int hosts_ = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_TOPOLOGY_H_
