#include "cli/served_metrics.h"

#include "absl/strings/str_cat.h"
#include "control/stop_signals.h"
#include "core/status_macros.h"

namespace gradsync {

absl::StatusOr<std::unique_ptr<ServedMetrics>> ServedMetrics::Start(const Request& request,
                                                                    const System& system) {
  const std::optional<Placement>& placement = system.placement;
  std::unique_ptr<ServedMetrics> served(new ServedMetrics(
      request, system, placement ? std::optional(placement->rank) : std::nullopt));
  if (!request.job.has_metrics_listen()) return served;
  const auto start = [&]() -> absl::StatusOr<std::unique_ptr<Exporter>> {
    ASSIGN_OR_RETURN(Address address, ParseAddress(request.job.metrics_listen()));
    // mpirun and srun give every rank the same flags.
    if (placement && address.port != 0) address.port += placement->local_rank.value_or(0);
    return Exporter::Start(address, served->metrics_);
  };
  absl::StatusOr<std::unique_ptr<Exporter>> exporter = start();
  if (!exporter.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--metrics-listen: ", exporter.status().message()));
  }
  served->exporter_ = *std::move(exporter);
  Say(absl::StrCat("metrics are at http://", served->exporter_->address().ToString(), "/metrics"),
      system.err);
  return served;
}

void ServedMetrics::Linger() {
  if (exporter_ == nullptr || request_.metrics_linger == absl::ZeroDuration() ||
      !CheckNoStopSignal().ok())
    return;
  CancelJobsOnSignal();
  Say(absl::StrCat("waiting up to ", absl::FormatDuration(request_.metrics_linger),
                   " for a last scrape of the metrics"),
      system_.err);
  exporter_->AwaitScrape(request_.metrics_linger);
}

}  // namespace gradsync
