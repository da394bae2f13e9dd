// `server` and `tracker`: the processes that workers started by hand connect to.

#include <sys/resource.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/status_macros.h"
#include "base/stop_signals.h"
#include "cli/commands.h"
#include "cli/served_metrics.h"
#include "control/tracker/tracker.h"
#include "job/job.h"
#include "runtime/server.h"

namespace gradsync {
namespace {

// Raises the limit on descriptors as far as it may, and returns how many clients then fit.
int MakeRoomFor(int clients) {
  constexpr rlim_t kOwnDescriptors = 16;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min(limit.rlim_max, clients + kOwnDescriptors);
  setrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::max(limit.rlim_cur, kOwnDescriptors + 1) - kOwnDescriptors);
}

absl::StatusOr<Socket> Listen(std::string_view text) {
  ASSIGN_OR_RETURN(const Address address, ParseAddress(text));
  ASSIGN_OR_RETURN(const Endpoint endpoint, Resolve(address.host, address.port));
  absl::StatusOr<Socket> listener = Socket::Listen(endpoint);
  if (listener.ok()) return listener;
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", address.ToString(), ": ", listener.status().message()));
}

}  // namespace

absl::StatusOr<ExitStatus> RunServerCommand(const Request& request, const System& system) {
  const Communication& communication = request.sweep.base.communication;
  if (communication.coordinator.empty()) {
    return InvalidArgument("server needs --coordinator HOST:PORT, as given to rank 0");
  }
  ServedMetrics served(request, system);
  RETURN_IF_ERROR(served.Start());
  Metrics& metrics = served.metrics();
  bool joined = false;
  const auto on_heartbeat = [&](const v1::Heartbeat& heartbeat, int workers) {
    if (!std::exchange(joined, true)) metrics.OnServerJoined(workers);
    metrics.OnHeartbeat(heartbeat);
  };
  // A failure is reported at once, without waiting for a last scrape.
  RETURN_IF_ERROR(RunServer({.coordinator = communication.coordinator,
                             .listen = request.listen,
                             .interface = communication.interface,
                             .timeout = communication.timeout,
                             .on_join = CancelJobsOnSignal,
                             .on_heartbeat = on_heartbeat}));
  RETURN_IF_ERROR(CheckNoStopSignal());
  metrics.EndJob("ok");
  served.Linger();
  return kExitDone;
}

absl::StatusOr<ExitStatus> RunTrackerCommand(const Request& request, const System& system) {
  absl::StatusOr<Socket> listener = Listen(request.listen);
  if (!listener.ok()) return UsageError("--listen", listener.status());
  TrackerLimits limits{.timeout = request.sweep.base.communication.timeout};
  limits.most_clients = MakeRoomFor(limits.most_clients);
  CancelJobsOnSignal();
  const auto print = [&](std::string_view line) { PrintMessage(system.err, line); };
  const Endpoint endpoint = listener->local();
  print(absl::StrCat("tracking at ", endpoint.ToString(), ", for up to ", limits.most_clients,
                     " clients at once"));
  if (!endpoint.is_loopback()) {
    print("warning: the tracker has no authentication, so whoever reaches it can join any job");
  }
  Tracker(*std::move(listener), limits, print).Serve([] { return !CheckNoStopSignal().ok(); });
  return kExitDone;
}

}  // namespace gradsync
