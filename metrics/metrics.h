#ifndef GRADSYNC_METRICS_METRICS_H_
#define GRADSYNC_METRICS_METRICS_H_

#include <prometheus/metric_family.h>

#include <cstdint>
#include <list>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/time/clock.h"
#include "base/mutex.h"
#include "compare/run_sweep.h"
#include "metrics/live_series.h"
#include "metrics/series.h"
#include "proto/result.pb.h"

namespace gradsync {

// Every metric that a process exports; docs/service.md lists them. It observes any number of
// sweeps, and forgets the oldest configurations so that its size is bounded. Thread-safe.
class Metrics final : public SweepObserver {
 public:
  static constexpr size_t kMostFigures = 256;
  static constexpr size_t kMostLive = 16;

  // A rank that another launcher started gives `own_rank`. Every other process of its job then
  // exports its own series.
  explicit Metrics(const v1::Environment& environment, std::optional<int> own_rank = std::nullopt);

  void OnBegin(const Plan& plan, const v1::Result& planned) override;
  void OnLaunch(const Trial& trial, int launch, int launches) override;
  void OnProgress(const v1::Progress& progress) override;
  void OnHeartbeat(const v1::Heartbeat& heartbeat) override;
  void OnLaunchEnd(const absl::Status& status, const v1::Result& so_far) override;
  void OnEnd(const v1::Result& result) override { EndJob(result.status()); }

  // Takes the place of OnEnd for a job without a result. `state` is "ok", "failed" or "stopped".
  void EndJob(std::string_view state);

  // Takes the place of OnBegin and OnLaunch in `gradsync server`, which knows nothing of its job
  // but the number of workers.
  void OnServerJoined(int workers);

  // Takes the figures of a result, replacing earlier ones of the same configurations.
  void AddFigures(const v1::Result& result, absl::Time measured = absl::Now());

  void SetServiceJobs(std::string_view state, int64_t count);

  std::vector<prometheus::MetricFamily> Collect() const;

 private:
  void SetState(std::string_view state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetFigures(const v1::Run& run, absl::Time measured) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetFigures(const v1::Run& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteProgress() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BeginLaunch(const Trial& trial, const prometheus::Labels& labels);
  void EndLaunch();

  const std::optional<int> own_rank_;
  mutable Mutex mutex_;
  SeriesSet process_ ABSL_GUARDED_BY(mutex_){{}};
  // Each has a set for each configuration, with the most recently used last.
  std::list<SeriesSet> figures_ ABSL_GUARDED_BY(mutex_);
  std::list<SeriesSet> live_ ABSL_GUARDED_BY(mutex_);

  bool training_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<LiveSeries> launch_series_ ABSL_GUARDED_BY(mutex_);
  std::optional<LiveFigures> launch_figures_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradsync

#endif  // GRADSYNC_METRICS_METRICS_H_
