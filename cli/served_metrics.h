#ifndef GRADSYNC_CLI_SERVED_METRICS_H_
#define GRADSYNC_CLI_SERVED_METRICS_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "cli/system.h"
#include "compare/metrics/exporter.h"
#include "compare/metrics/metrics.h"

namespace gradsync {

// A command's metrics, which are served if it has --metrics-listen.
class ServedMetrics {
 public:
  // Says where they are. Both arguments must outlive it.
  static absl::StatusOr<std::unique_ptr<ServedMetrics>> Start(const Request& request,
                                                              const System& system);

  Metrics& metrics() { return metrics_; }

  // Waits for a last scrape, as --metrics-linger allows.
  void Linger();

 private:
  ServedMetrics(const Request& request, const System& system, std::optional<int> own_rank)
      : request_(request), system_(system), metrics_(system.environment, own_rank) {}

  const Request& request_;
  const System& system_;
  Metrics metrics_;
  std::unique_ptr<Exporter> exporter_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLI_SERVED_METRICS_H_
