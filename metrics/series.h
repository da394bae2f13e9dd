#ifndef GRADSYNC_METRICS_SERIES_H_
#define GRADSYNC_METRICS_SERIES_H_

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <utility>
#include <vector>

namespace gradsync {

// The name lacks the prefix "gradsync_", which every exported metric gets.
struct MetricName {
  const char* name;
  const char* help;
};

// Series that share some labels, and are forgotten together. Each method returns the series with
// that name and those further labels, and creates it on first use.
class SeriesSet {
 public:
  explicit SeriesSet(prometheus::Labels labels) : labels_(std::move(labels)) {}

  prometheus::Gauge& Gauge(const MetricName& metric, const prometheus::Labels& more = {});
  prometheus::Counter& Counter(const MetricName& metric, const prometheus::Labels& more = {});
  prometheus::Histogram& Histogram(const MetricName& metric, const std::vector<double>& bounds);

  const prometheus::Labels& labels() const { return labels_; }

  // Prometheus's text format allows each name once, so series are merged into existing families.
  void AddTo(std::vector<prometheus::MetricFamily>& families) const;

 private:
  const prometheus::Labels labels_;
  prometheus::Registry registry_;
};

}  // namespace gradsync

#endif  // GRADSYNC_METRICS_SERIES_H_
