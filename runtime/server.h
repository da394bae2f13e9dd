#ifndef GRADSYNC_RUNTIME_SERVER_H_
#define GRADSYNC_RUNTIME_SERVER_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace gradsync {

struct ServerOptions {
  std::string coordinator;  // HOST:PORT
  // HOST:PORT. By default, a port that the system picks on the address that leads to the
  // coordinator.
  std::string listen;
  std::optional<int> index;  // Which shard this is; by default, the first that is free.
  absl::Duration timeout = absl::Seconds(60);  // For reaching the coordinator.
};

// Runs one dedicated shard until its job ends.
absl::Status RunServer(const ServerOptions& options);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_SERVER_H_
