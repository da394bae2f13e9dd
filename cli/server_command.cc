#include "cli/server_command.h"

#include <utility>

#include "cli/served_metrics.h"
#include "control/stop_signals.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "runtime/server.h"

namespace gradsync {

absl::Status RunServerCommand(const Request& request, const System& system) {
  if (request.job.coordinator().empty()) {
    return absl::InvalidArgumentError("server needs --coordinator HOST:PORT, as given to rank 0");
  }
  ASSIGN_OR_RETURN(const auto served, ServedMetrics::Start(request, system));
  Metrics& metrics = served->metrics();
  bool joined = false;
  const auto on_pulse = [&](const v1::Pulse& pulse, int workers) {
    if (!std::exchange(joined, true)) {
      Trial trial;
      trial.job.set_mode("ps");
      trial.job.set_workers(workers);
      metrics.OnBegin({}, {});
      metrics.OnLaunch(trial, /*launch=*/0, /*launches=*/1);
    }
    metrics.OnPulse(pulse);
  };
  absl::Status status = RunServer({.coordinator = request.job.coordinator(),
                                   .listen = request.listen,
                                   .interface = request.job.interface(),
                                   .timeout = OptionsOf(request.job).timeout,
                                   .on_join = CancelJobsOnSignal,
                                   .on_pulse = on_pulse});
  // A failure is told at once, as a rank's is.
  if (!status.ok()) return status;
  RETURN_IF_ERROR(CheckNoStopSignal());
  v1::Result result;
  result.set_status("ok");
  metrics.OnEnd(result);
  served->Linger();
  return absl::OkStatus();
}

}  // namespace gradsync
