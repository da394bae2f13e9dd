#include "cli/tracker_command.h"

#include <sys/resource.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "control/address.h"
#include "control/stop_signals.h"
#include "control/tracker/tracker.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

// Raises the limit on descriptors as far as it may, and says how many clients that leaves room for.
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

absl::Status RunTrackerCommand(const Request& request, const System& system) {
  absl::StatusOr<Socket> listener = Listen(request.listen);
  if (!listener.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("--listen: ", listener.status().message()));
  }
  TrackerLimits limits{.timeout = FromProto(request.job.timeout())};
  limits.most_clients = MakeRoomFor(limits.most_clients);
  CancelJobsOnSignal();
  const auto say = [&](std::string_view line) { Say(line, system.err); };
  const Endpoint endpoint = listener->local();
  say(absl::StrCat("tracking at ", endpoint.ToString(), ", for up to ", limits.most_clients,
                   " clients at once"));
  if (!endpoint.is_loopback()) {
    say("warning: the tracker has no authentication, so whoever reaches it can join any job");
  }
  Tracker(*std::move(listener), limits, say).Serve([] { return !CheckNoStopSignal().ok(); });
  return absl::OkStatus();
}

}  // namespace gradsync
