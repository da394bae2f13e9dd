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
#include "runtime/placement.h"
#include "runtime/wires.h"

namespace gradsync {

// Through this variable a launcher gives its workers the HOST:PORT of the coordinator that it runs.
inline constexpr char kLauncherVariable[] = "GRADSYNC_LAUNCHER";

// For ranks that neither MPI nor a given address brings together, but that have another way to pass
// a short text from rank 0 to the others, such as torchrun's store.
struct Rendezvous {
  std::string host;                                 // Rank 0's.
  std::function<void(const std::string&)> publish;  // Rank 0 calls it with the text.
  std::string invitation;                           // On the others: that text.
};

struct JoinExtras {
  Coordinator::ReportCallback on_report;  // If this process turns out to be the coordinator.
  std::function<void(const absl::Status&)> on_failure;
  int shrink = 1;            // Divides chunks and windows.
  bool may_spin = true;      // If there is a core for it.
  bool swaps = false;        // Then the store of a job of several has a boundary().
  std::optional<Site> site;  // In place of the real one.
  std::optional<Rendezvous> rendezvous;
  std::optional<Placement> placement;  // In place of the one in the environment.
  std::function<int()>
      choose_gpu;  // In place of the options' choice, when the first key needs one.
};

// A worker's place in a running job.
struct Joined {
  std::shared_ptr<Member> member;
  std::unique_ptr<Engine> store;
  std::vector<int> machine_cpus;     // That the job may use on this machine.
  ShardServer* own_shard = nullptr;  // If it is colocated here. It lives as long as `store`.
  std::string warning;               // If this host's ranks cannot share memory as usual.
  Connections connections;
};

// That of `extras`, or else the environment's, or else that of a job of one.
absl::StatusOr<Placement> PlacementWith(const JoinExtras& extras);

// Joins a job that has a coordinator.
absl::StatusOr<Joined> JoinJob(const Options& options, JoinExtras extras);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_JOIN_H_
