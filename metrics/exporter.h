#ifndef GRADSYNC_METRICS_EXPORTER_H_
#define GRADSYNC_METRICS_EXPORTER_H_

#include <prometheus/exposer.h>

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "metrics/metrics.h"

namespace gradsync {

// Answers Prometheus's scrapes over HTTP.
class Exporter {
 public:
  // `metrics` must outlive it. InvalidArgument names an address that it cannot listen on.
  static absl::StatusOr<std::unique_ptr<Exporter>> Start(const Address& listen,
                                                         const Metrics& metrics);

  // The address with the port that was bound.
  const Address& address() const { return address_; }

  // Returns once a scrape has seen the metrics as they are now; or after `timeout` or a stop
  // signal.
  void AwaitScrape(absl::Duration timeout);

 private:
  struct Scrapes;

  Exporter(const Address& listen, const Metrics& metrics);

  Address address_;
  const std::shared_ptr<Scrapes> scrapes_;
  prometheus::Exposer exposer_;
};

}  // namespace gradsync

#endif  // GRADSYNC_METRICS_EXPORTER_H_
