#include "metrics/series.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace gradsync {
namespace {

template <typename Builder>
auto& FamilyOf(Builder builder, const MetricName& metric, const prometheus::Labels& labels,
               prometheus::Registry& registry) {
  return builder.Name(absl::StrCat("gradsync_", metric.name))
      .Help(metric.help)
      .Labels(labels)
      .Register(registry);
}

}  // namespace

prometheus::Gauge& SeriesSet::Gauge(const MetricName& metric, const prometheus::Labels& more) {
  return FamilyOf(prometheus::BuildGauge(), metric, labels_, registry_).Add(more);
}

prometheus::Counter& SeriesSet::Counter(const MetricName& metric, const prometheus::Labels& more) {
  return FamilyOf(prometheus::BuildCounter(), metric, labels_, registry_).Add(more);
}

prometheus::Histogram& SeriesSet::Histogram(const MetricName& metric,
                                            const std::vector<double>& bounds) {
  return FamilyOf(prometheus::BuildHistogram(), metric, labels_, registry_).Add({}, bounds);
}

void SeriesSet::AddTo(std::vector<prometheus::MetricFamily>& families) const {
  for (prometheus::MetricFamily& family : registry_.Collect()) {
    const auto known = std::ranges::find(families, family.name, &prometheus::MetricFamily::name);
    if (known == families.end()) {
      families.push_back(std::move(family));
    } else {
      std::ranges::move(family.metric, std::back_inserter(known->metric));
    }
  }
}

}  // namespace gradsync
