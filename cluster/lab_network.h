#ifndef GRADSYNC_CLUSTER_LAB_NETWORK_H_
#define GRADSYNC_CLUSTER_LAB_NETWORK_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/netlink.h"

namespace gradsync {

// The inside of the lab: private namespaces that hold a switch and its hosts. A process with
// threads can neither make nor enter a user namespace, so KeepLab and EnterLab run in fresh
// processes.

// Hosts are "host0" and so on. Commands can also run on the switch, which has no shaped link.
inline constexpr char kLabSwitch[] = "switch";
std::string LabHostName(int index);

// Every host's one interface.
inline constexpr char kLabInterface[] = "eth0";
// A folder in memory that vanishes with the lab.
inline constexpr char kLabScratch[] = "/dev/shm";
// What KeepLab prints once the lab may be entered.
inline constexpr char kLabReady[] = "ready\n";

// Hosts count from 0.
std::string LabAddressOf(int host);

struct LabShape {
  int hosts = 0;
  int64_t bytes_per_second = 0;
  // With racks, each has a switch of its own, and an uplink to the lab's.
  int64_t uplink_bytes_per_second = 0;
  std::vector<int> racks;  // Empty, or one for each host.

  // For `gradsync internal lab`: the fields in the order above, the last two only with racks.
  std::vector<std::string> ToArguments() const;
  static std::optional<LabShape> FromArguments(std::span<const std::string> words);
};

// How each direction of a link of this rate is shaped.
Shaping ShapingFor(int64_t bytes_per_second);

// Builds the lab and holds it until this process is killed, when everything in it is killed too.
// Returns only if it fails, with advice on what to change.
absl::Status KeepLab(const LabShape& shape);

// Runs a command on a host of the lab that process `keeper` holds, from outside or inside it, and
// gives its exit status.
absl::StatusOr<int> EnterLab(pid_t keeper, const std::string& host,
                             const std::vector<std::string>& command);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_LAB_NETWORK_H_
