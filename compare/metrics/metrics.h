#ifndef GRADSYNC_COMPARE_METRICS_METRICS_H_
#define GRADSYNC_COMPARE_METRICS_METRICS_H_

#include <prometheus/metric_family.h>

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compare/metrics/live_figures.h"
#include "compare/metrics/live_series.h"
#include "compare/metrics/series.h"
#include "compare/sweep.h"
#include "core/mutex.h"
#include "proto/result.pb.h"

namespace gradsync {

// All that a process exports, as docs/metrics.md lists it. It follows one sweep after another, and
// forgets the oldest configurations so that its size is bounded. Thread-safe.
class Metrics final : public SweepObserver {
 public:
  static constexpr size_t kMostFigures = 256;
  static constexpr size_t kMostLive = 16;

  // With `own_rank`, the series of other processes are left to them.
  explicit Metrics(const v1::Environment& environment, std::optional<int> own_rank = std::nullopt);

  void OnBegin(const Plan& plan, const v1::Result& planned) override;
  void OnLaunch(const Trial& trial, int launch, int launches) override;
  void OnProgress(const v1::Progress& progress) override;
  void OnPulse(const v1::Pulse& pulse) override;
  void OnLaunchEnd(const absl::Status& status, const v1::Result& so_far) override;
  void OnEnd(const v1::Result& result) override;

  // Takes the figures of a result, replacing earlier ones of the same configurations.
  void AddFigures(const v1::Result& result);

  void SetServiceJobs(std::string_view state, int64_t count);

  std::vector<prometheus::MetricFamily> Collect() const;

 private:
  void SetState(std::string_view state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetFigures(const v1::Run& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteProgress() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndLaunch();

  const std::optional<int> own_rank_;
  mutable Mutex mutex_;
  SeriesSet process_ ABSL_GUARDED_BY(mutex_){{}};
  // For each configuration, the latest last.
  std::list<SeriesSet> figures_ ABSL_GUARDED_BY(mutex_);
  std::list<SeriesSet> live_ ABSL_GUARDED_BY(mutex_);

  bool training_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<LiveSeries> launch_series_ ABSL_GUARDED_BY(mutex_);
  std::optional<LiveFigures> launch_figures_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_METRICS_METRICS_H_
