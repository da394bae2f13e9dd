#ifndef GRADSYNC_CONTROL_MEMBER_H_
#define GRADSYNC_CONTROL_MEMBER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "control/address.h"
#include "control/coordinator.h"
#include "core/job_link.h"
#include "proto/control.pb.h"

namespace gradsync {

struct MemberOptions {
  Address coordinator;
  Access access;

  // Set if this process runs the coordinator, which then lives as long as its member.
  std::shared_ptr<Coordinator> hosted;
  // Whether to keep trying a coordinator that is not listening yet.
  bool await_coordinator = false;
  // Until the coordinator has told the job's own.
  absl::Duration timeout = absl::Seconds(60);

  bool server = false;
  std::optional<int> index;
  // Set to speak as the parent of the member, which has this process id.
  std::optional<int> supervised_pid;

  // Gets the job's failure after it was joined, before any other listener. May be null.
  std::function<void(const absl::Status&)> on_failure;
};

// One process's end of the control plane. It sends heartbeats from a thread of its own, and takes
// a lost or silent coordinator for the job's failure. It reports a stop signal that this process
// has caught. Thread-safe.
class Member : public JobLink {
 public:
  // Blocks until the coordinator has admitted this process.
  static absl::StatusOr<std::shared_ptr<Member>> Join(const MemberOptions& options);

  virtual v1::Welcome welcome() const = 0;

  // Blocks until every member is ready.
  virtual absl::StatusOr<v1::Roster> Ready(const v1::Ready& ready) = 0;

  // Gives every worker what each gave, by rank. It counts as a call of Agree.
  virtual absl::StatusOr<std::vector<std::string>> Gather(const std::string& bytes) = 0;

  // For messages that have no answer.
  virtual void Send(const v1::ToCoordinator& message) = 0;

  // From now on each heartbeat carries what `source` gives, on the heartbeats' thread. The old
  // source, if any, is sent once more, and not called after this returns. May be null.
  virtual void SetPulse(std::function<v1::Pulse()> source) = 0;

  // Whether the coordinator has asked for the training to end early. The first call tells the
  // coordinator that the workers poll; until then, a stop signal ends the job at once.
  virtual bool PollStop() = 0;

  // OK until the job has failed.
  virtual absl::Status health() const = 0;

  // Blocks until the job has ended, and says how.
  virtual absl::Status WaitForEnd() = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_MEMBER_H_
