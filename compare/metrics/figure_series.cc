#include "compare/metrics/figure_series.h"

#include <array>

#include "compare/warnings.h"

namespace gradsync {
namespace {

using v1::Run;

struct Figure {
  MetricName metric;
  double (Run::*value)() const;
  bool may_be_zero = false;  // Otherwise 0 means that the run lacks it.
};

constexpr auto kFigures = std::to_array<Figure>({
    {{"scaling_efficiency_ratio",
      "Samples/s over that of as many workers that do not communicate."},
     &Run::efficiency},
    {{"scaling_efficiency_per_machine_ratio", "Efficiency times worker hosts over all hosts."},
     &Run::efficiency_per_machine},
    {{"scaling_efficiency_bound_ratio", "The best efficiency that the lab's links allow."},
     &Run::efficiency_bound},
    {{"throughput_samples_per_second", "Samples/s of all workers together."},
     &Run::samples_per_second},
    {{"throughput_steps_per_second", "Steps/s of the job."}, &Run::steps_per_second},
    {{"baseline_samples_per_second", "Samples/s of one worker that does not communicate."},
     &Run::baseline_samples_per_second},
    {{"step_compute_seconds", "The part of a step that is not spent waiting for means."},
     &Run::compute_seconds,
     true},
    {{"step_exposed_communication_seconds", "The part of a step that is spent waiting for means."},
     &Run::exposed_comm_seconds,
     true},
});

constexpr MetricName kMeasured = {"figures_timestamp_seconds", "When the figures were measured."};
constexpr MetricName kDistorted = {"distorted", "1 if the machine set the figures, else 0."};
constexpr MetricName kWarning = {"warning", "1 for each warning about the figures."};

}  // namespace

void AddFigureSeries(const v1::Run& run, absl::Time measured, SeriesSet& series) {
  series.Gauge(kMeasured).Set(absl::ToDoubleSeconds(measured - absl::UnixEpoch()));
  for (const Figure& figure : kFigures) {
    const double value = (run.*figure.value)();
    if (value != 0 || figure.may_be_zero) series.Gauge(figure.metric).Set(value);
  }
  series.Gauge(kDistorted).Set(FindDistortion(run) != nullptr);
  for (const v1::Warning& warning : run.warnings()) {
    series.Gauge(kWarning, {{"code", warning.code()}}).Set(1);
  }
}

}  // namespace gradsync
