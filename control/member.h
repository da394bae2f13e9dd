#ifndef GRADSYNC_CONTROL_MEMBER_H_
#define GRADSYNC_CONTROL_MEMBER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "control/coordinator.h"
#include "core/control_plane.h"
#include "proto/control.pb.h"

namespace gradsync {

struct MemberOptions {
  Address coordinator;
  Access access;

  // Set if this process runs the coordinator, which then lives as long as its member.
  std::shared_ptr<Coordinator> hosted;
  // Whether to keep trying a coordinator that is not listening yet.
  bool await_coordinator = false;
  // Applies until the coordinator's Welcome brings the job's timeout.
  absl::Duration timeout = absl::Seconds(60);

  bool server = false;
  std::optional<int> index;
  // Set if this process is the member's supervisor: the member's process id.
  std::optional<int> supervised_pid;

  // Is called with the job's failure, before the listener, if the job fails after Join. May be
  // null.
  std::function<void(const absl::Status&)> on_failure;

  // The name of the worker that runs the coordinator, if it is known. A lost or silent coordinator
  // is then reported as the failure of that worker.
  std::string hosting_worker;
};

// One process's connection to the coordinator. It sends heartbeats from a thread of its own, and
// treats a lost or silent coordinator as the job's failure. It also reports any stop signal that
// this process has caught. Thread-safe.
class Member : public ControlPlane {
 public:
  // Blocks until the coordinator has admitted this process.
  static absl::StatusOr<std::shared_ptr<Member>> Join(const MemberOptions& options);

  virtual v1::Welcome welcome() const = 0;

  // Blocks until every member is ready.
  virtual absl::StatusOr<v1::Roster> Ready(const v1::Ready& ready) = 0;

  // Returns every worker's `bytes`, by rank. It counts as a call of Agree, so all workers must make
  // both calls in the same order.
  virtual absl::StatusOr<std::vector<std::string>> AllGather(const std::string& bytes) = 0;

  // Sends a message that has no reply.
  virtual void Send(const v1::ToCoordinator& message) = 0;

  // From now on each heartbeat carries what `source` returns. It is called on the heartbeat thread.
  // The old source, if any, is called one last time before this returns. May be null.
  virtual void SetHeartbeatSource(std::function<v1::Heartbeat()> source) = 0;

  // Whether the coordinator has asked for the training to end early. The first call tells the
  // coordinator that the workers poll; until then, a stop signal ends the job at once.
  virtual bool PollStop() = 0;

  // Tells the coordinator whether this worker may use the results of NCCL's collectives.
  virtual void SetUsesNccl(bool uses) = 0;

  // Blocks until the job has ended and no live worker uses those results any more, but for at most
  // `limit`. If the coordinator is lost, it only gives the others a moment to notice that too.
  virtual void AwaitNcclUnused(absl::Duration limit) = 0;

  // OK until the job has failed.
  virtual absl::Status health() const = 0;

  // Blocks until the job has ended, and says how.
  virtual absl::Status WaitForEnd() = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_MEMBER_H_
