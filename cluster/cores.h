#ifndef GRADSYNC_CLUSTER_CORES_H_
#define GRADSYNC_CLUSTER_CORES_H_

#include <optional>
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

// The logical CPUs of one physical core.
using Core = std::vector<int>;

// The cores that the calling thread may run on, ordered by package and then core.
std::vector<Core> AllowedCores();

// How many cores this process can keep busy: AllowedCores(), capped by its CPU quota. At least 1.
int UsableCoreCount();

// The devices that a host's processes should be pinned near.
struct Devices {
  std::vector<Locality> gpus;  // The workers take them in turn. Empty if they use none.
  Locality network_card;       // Empty if the job stays on this machine.
};

// The CPUs to pin one of a host's processes to; none means that it is not pinned. Indices below
// `workers` are workers, and the `servers` after them are servers.
//
// If each worker can have `threads` cores and each server one, they get disjoint sets, and the
// spare cores are shared out too, for communication threads. Workers' sets are always equal, since
// the slowest sets the pace; so without servers, a remainder stays idle. If only the workers fit,
// the servers share what is left. Otherwise nothing is pinned.
//
// A worker's cores come from its GPU's NUMA node, then from that socket, then from anywhere.
// Servers are placed near the network card, and so is a host's only worker if it has no GPU.
// Several workers that compute on CPUs spread over all sockets, for their memory's bandwidth.
std::vector<int> CpusFor(const std::vector<Core>& cores, int workers, int threads, int servers,
                         int index, const Devices& devices = {});

// The parts of the above that read /proc and /sys, which tests lay out under a `root` of their own.
std::vector<Core> GroupIntoCores(const std::vector<int>& cpus, const std::string& root = "");
std::optional<double> CpuQuotaCores(const std::string& root = "");

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_CORES_H_
