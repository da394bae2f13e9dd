#include "cli/served_metrics.h"

#include <string>
#include <utility>

#include "base/address.h"
#include "base/stop_signals.h"

namespace gradsync {

absl::Status ServedMetrics::Start() {
  const std::string& listen = request_.sweep.base.output.metrics_listen;
  if (listen.empty()) return absl::OkStatus();
  absl::StatusOr<Address> address = ParseAddress(listen);
  if (!address.ok()) return UsageError("--metrics-listen", address.status());
  // mpirun and srun give every rank the same flags, so the ranks of a host count up from the port.
  if (system_.own_rank && address->port != 0)
    address->port += system_.own_rank->local_rank.value_or(0);
  absl::StatusOr<std::unique_ptr<Exporter>> exporter = Exporter::Start(*address, metrics_);
  if (!exporter.ok()) return UsageError("--metrics-listen", exporter.status());
  exporter_ = *std::move(exporter);
  PrintMessage(system_.err, "metrics are at http://", exporter_->address().ToString(), "/metrics");
  return absl::OkStatus();
}

void ServedMetrics::Linger() {
  if (exporter_ == nullptr || request_.metrics_linger == absl::ZeroDuration() ||
      !CheckNoStopSignal().ok())
    return;
  CancelJobsOnSignal();
  PrintMessage(system_.err, "waiting up to ", absl::FormatDuration(request_.metrics_linger),
               " for a last scrape of the metrics");
  exporter_->AwaitScrape(request_.metrics_linger);
}

}  // namespace gradsync
