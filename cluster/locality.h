#ifndef GRADSYNC_CLUSTER_LOCALITY_H_
#define GRADSYNC_CLUSTER_LOCALITY_H_

#include <set>
#include <string>
#include <vector>

namespace gradsync {

// The CPUs that are near a PCI device. Both sets are empty where Linux does not say.
struct Locality {
  std::set<int> node_cpus;    // Those of the device's NUMA node.
  std::set<int> socket_cpus;  // Those of the whole socket, which may have several nodes.

  bool operator==(const Locality&) const = default;
};

// These read /sys, which tests lay out under a `root` of their own.

// Returns the locality of each GPU that this process sees, in CUDA's order. Empty if it sees none.
std::vector<Locality> LocalitiesOfGpus(const std::string& root = "");

// `bus_id` is as in "0000:3B:00.0".
Locality LocalityOfPciDevice(const std::string& bus_id, const std::string& root = "");

// Returns the locality of the card behind a network interface, or of all cards behind a bond.
Locality LocalityOfInterface(const std::string& name, const std::string& root = "");

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_LOCALITY_H_
