#include "compare/metrics/exporter.h"

#include <prometheus/exposer.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "control/stop_signals.h"
#include "core/clock.h"

namespace gradsync {
namespace {

class Scrapes final : public prometheus::Collectable {
 public:
  explicit Scrapes(const Metrics& metrics) : metrics_(metrics) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    ++begun_;
    return metrics_.Collect();
  }

  int64_t begun() const { return begun_; }

 private:
  const Metrics& metrics_;
  mutable std::atomic<int64_t> begun_ = 0;
};

class HttpExporter final : public Exporter {
 public:
  // A client that says nothing holds a thread, and the exit, for no longer than the timeout.
  HttpExporter(Address listen, const Metrics& metrics)
      : address_(std::move(listen)),
        scrapes_(std::make_shared<Scrapes>(metrics)),
        exposer_(std::vector<std::string>{"listening_ports", address_.ToString(),  //
                                          "num_threads", "4",                      //
                                          "request_timeout_ms", "5000"}) {
    exposer_.RegisterCollectable(scrapes_);
    address_.port = exposer_.GetListeningPorts().at(0);
  }

  const Address& address() const override { return address_; }

  void AwaitScrape(absl::Duration timeout) override {
    const absl::Time deadline = Now() + timeout;
    const int64_t before = scrapes_->begun();
    while (scrapes_->begun() == before) {
      if (Now() >= deadline || !CheckNoStopSignal().ok()) return;
      absl::SleepFor(absl::Milliseconds(20));
    }
    // The server drops an answer that it has not written when it stops, and does not say when it
    // has.
    absl::SleepFor(absl::Milliseconds(500));
  }

 private:
  Address address_;
  const std::shared_ptr<Scrapes> scrapes_;
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Exporter>> Exporter::Start(const Address& listen,
                                                          const Metrics& metrics) {
  try {
    return std::make_unique<HttpExporter>(listen, metrics);
  } catch (const std::exception&) {
    return absl::InvalidArgumentError(CannotListen(listen));
  }
}

}  // namespace gradsync
