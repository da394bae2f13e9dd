#ifndef GRADSYNC_RUNTIME_JOIN_H_
#define GRADSYNC_RUNTIME_JOIN_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "control/member.h"
#include "core/engine.h"
#include "core/topology.h"
#include "gradsync/options.h"
#include "ps/shard_server.h"
#include "runtime/rank_placement.h"
#include "runtime/wires.h"

namespace gradsync {

// Through this variable a launcher gives its workers the HOST:PORT of the coordinator that it runs.
inline constexpr char kLauncherVariable[] = "GRADSYNC_LAUNCHER";

// Brings together ranks that have neither MPI nor a coordinator's address, but have another way to
// pass a short text from rank 0 to the others, such as torchrun's store. That text, the invitation,
// holds the coordinator's address and the job's token.
struct Rendezvous {
  std::string host;                                 // Rank 0's host.
  std::function<void(const std::string&)> publish;  // Rank 0 calls it with the invitation.
  std::string invitation;                           // What the other ranks have received.
};

// What gradsync's own callers can set beyond the public Options.
struct JoinExtras {
  Coordinator::ReportCallback on_report;  // Called only if this process runs the coordinator.
  std::function<void(const absl::Status&)> on_failure;
  int shrink = 1;                   // Divides chunks and windows.
  bool may_spin = true;             // The polling thread may spin, if it has a core to itself.
  bool exchanges_boundary = false;  // Gives the store a boundary(), if there are several workers.
  std::optional<Site> site;         // Replaces this process's real host and rack.
  std::optional<Rendezvous> rendezvous;
  std::optional<RankPlacement> placement;  // Replaces the one in the environment.
  // Replaces the options' choice of a GPU. It is called when the first key needs one.
  std::function<int()> choose_gpu;
};

// What a worker holds once it has joined its job.
struct Joined {
  std::shared_ptr<Member> member;
  std::unique_ptr<Engine> store;
  std::vector<int> machine_cpus;     // The CPUs that the job may use on this machine.
  ShardServer* own_shard = nullptr;  // Null unless it is colocated. `store` owns it.
  std::string warning;               // Set if this host's ranks cannot share memory as usual.
  Connections connections;
};

// Returns the placement in `extras`, or else the environment's, or else that of a job of one.
absl::StatusOr<RankPlacement> PlacementWith(const JoinExtras& extras);

// Finds or starts the coordinator, agrees on the options with the other ranks, and connects the
// backend of the options' mode. Every worker calls it.
absl::StatusOr<Joined> JoinJob(const Options& options, JoinExtras extras);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_JOIN_H_
