#ifndef GRADSYNC_RUNTIME_SERVER_H_
#define GRADSYNC_RUNTIME_SERVER_H_

#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"

namespace gradsync {

struct ServerOptions {
  std::string coordinator;  // HOST:PORT
  // HOST:PORT. By default, a port that the system picks on `interface`, or else on the address that
  // leads to the coordinator.
  std::string listen;
  std::string interface;
  std::optional<int> index;  // Which shard this is; by default, the first that is free.
  absl::Duration timeout = absl::Seconds(60);  // For reaching the coordinator.
  std::function<void()> on_join;  // Runs once the coordinator has admitted it. May be null.
  // Gets each heartbeat that the coordinator gets, with the job's worker count. May be null.
  std::function<void(const v1::Heartbeat&, int workers)> on_heartbeat;
};

// Runs one dedicated shard until its job ends.
absl::Status RunServer(const ServerOptions& options);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_SERVER_H_
