#ifndef GRADSYNC_CLI_SERVED_METRICS_H_
#define GRADSYNC_CLI_SERVED_METRICS_H_

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "cli/system.h"
#include "job/request.h"
#include "metrics/exporter.h"
#include "metrics/metrics.h"

namespace gradsync {

// A command's metrics, which are served if it has --metrics-listen.
class ServedMetrics {
 public:
  // Both arguments must outlive the object.
  ServedMetrics(const Request& request, const System& system)
      : request_(request),
        system_(system),
        metrics_(system.environment,
                 system.own_rank ? std::optional(system.own_rank->rank) : std::nullopt) {}

  // Starts to serve, and prints the address.
  absl::Status Start();

  Metrics& metrics() { return metrics_; }

  // Waits for a last scrape, as --metrics-linger allows.
  void Linger();

 private:
  const Request& request_;
  const System& system_;
  Metrics metrics_;
  std::unique_ptr<Exporter> exporter_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLI_SERVED_METRICS_H_
