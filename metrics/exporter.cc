#include "metrics/exporter.h"

#include <atomic>
#include <exception>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/stop_signals.h"

namespace gradsync {

// Hands the metrics to the HTTP server, and counts how often it asks.
struct Exporter::Scrapes final : prometheus::Collectable {
  explicit Scrapes(const Metrics& served) : metrics(served) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    ++begun;
    return metrics.Collect();
  }

  const Metrics& metrics;
  mutable std::atomic<int64_t> begun = 0;
};

absl::StatusOr<std::unique_ptr<Exporter>> Exporter::Start(const Address& listen,
                                                          const Metrics& metrics) {
  try {
    return std::unique_ptr<Exporter>(new Exporter(listen, metrics));
  } catch (const std::exception&) {
    return absl::InvalidArgumentError(CannotListen(listen));
  }
}

// The timeout limits how long a silent client can hold a thread, and delay this process's exit.
Exporter::Exporter(const Address& listen, const Metrics& metrics)
    : address_(listen),
      scrapes_(std::make_shared<Scrapes>(metrics)),
      exposer_(std::vector<std::string>{"listening_ports", listen.ToString(),  //
                                        "num_threads", "4",                    //
                                        "request_timeout_ms", "5000"}) {
  exposer_.RegisterCollectable(scrapes_);
  address_.port = exposer_.GetListeningPorts().at(0);
}

void Exporter::AwaitScrape(absl::Duration timeout) {
  const absl::Time deadline = Now() + timeout;
  const int64_t before = scrapes_->begun;
  while (scrapes_->begun == before) {
    if (Now() >= deadline || !CheckNoStopSignal().ok()) return;
    absl::SleepFor(absl::Milliseconds(20));
  }
  // A server that stops drops the responses that it has not yet written, and there is no way to ask
  // whether it has written this one.
  absl::SleepFor(absl::Milliseconds(500));
}

}  // namespace gradsync
