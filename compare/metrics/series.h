#ifndef GRADSYNC_COMPARE_METRICS_SERIES_H_
#define GRADSYNC_COMPARE_METRICS_SERIES_H_

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <string>
#include <utility>
#include <vector>

#include "proto/job.pb.h"

namespace gradsync {

// The labels that name a resolved job's configuration. None names the job itself, which would add
// series without end.
prometheus::Labels LabelsOf(const v1::Job& job);

// A metric without the prefix that all of ours have.
struct MetricName {
  const char* name;
  const char* help;
};

// Series that share some labels, and are forgotten together. Each method gives the series of that
// name and further labels, which it makes on first use.
class SeriesSet {
 public:
  explicit SeriesSet(prometheus::Labels labels) : labels_(std::move(labels)) {}

  prometheus::Gauge& Gauge(const MetricName& metric, const prometheus::Labels& more = {});
  prometheus::Counter& Counter(const MetricName& metric, const prometheus::Labels& more = {});
  prometheus::Histogram& Histogram(const MetricName& metric, const std::vector<double>& bounds);

  const prometheus::Labels& labels() const { return labels_; }

  // The exposition format allows a name once, so a series joins a family that is already there.
  void AddTo(std::vector<prometheus::MetricFamily>& families) const;

 private:
  const prometheus::Labels labels_;
  prometheus::Registry registry_;
};

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_METRICS_SERIES_H_
