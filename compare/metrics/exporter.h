#ifndef GRADSYNC_COMPARE_METRICS_EXPORTER_H_
#define GRADSYNC_COMPARE_METRICS_EXPORTER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "compare/metrics/metrics.h"
#include "control/address.h"

namespace gradsync {

// Answers Prometheus's scrapes over HTTP.
class Exporter {
 public:
  // `metrics` must outlive it. InvalidArgument, naming the address, if that cannot be had.
  static absl::StatusOr<std::unique_ptr<Exporter>> Start(const Address& listen,
                                                         const Metrics& metrics);

  virtual ~Exporter() = default;

  // With the port that it really has.
  virtual const Address& address() const = 0;

  // Returns once a scrape has seen the metrics as they are now; or after `timeout` or a stop
  // signal.
  virtual void AwaitScrape(absl::Duration timeout) = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_METRICS_EXPORTER_H_
