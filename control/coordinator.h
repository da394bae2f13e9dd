#ifndef GRADSYNC_CONTROL_COORDINATOR_H_
#define GRADSYNC_CONTROL_COORDINATOR_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "control/access.h"
#include "control/job_state.h"

namespace gradsync {

// Serves one job's JobState over gRPC. Thread-safe.
class Coordinator {
 public:
  // Is called with results and heartbeats one at a time, and each before any later message of its
  // sender takes effect. It is also called with the latest progress, concurrently and on another
  // thread, where it may block without delaying heartbeats.
  using ReportCallback = std::function<void(const v1::Report&)>;

  // `on_report` may be null.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(Address listen, JobShape shape,
                                                            ReportCallback on_report,
                                                            Access access = {});

  // Gives the members a moment to hear how the job ended.
  virtual ~Coordinator() = default;

  // The listening address, with the port filled in if the system chose it.
  virtual const Address& address() const = 0;

  // Ends the job with this error, unless it has ended.
  virtual void Fail(const absl::Status& status) = 0;

  // See JobState.
  virtual bool Stop(const absl::Status& cause) = 0;

  // How the job ended; nothing if it still runs after `timeout`.
  virtual std::optional<absl::Status> WaitForEnd(absl::Duration timeout) = 0;

  // Waits briefly until at most `members` members are still connected. Members disconnect once they
  // know how the job ended.
  virtual void Drain(int members) = 0;

  // See JobState.
  virtual std::vector<v1::Exit> ServerExits() = 0;
  virtual std::optional<absl::Status> WorkerExits() = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_COORDINATOR_H_
