#ifndef GRADSYNC_COMPARE_METRICS_LIVE_SERIES_H_
#define GRADSYNC_COMPARE_METRICS_LIVE_SERIES_H_

#include <cstdint>
#include <map>
#include <utility>

#include "compare/metrics/series.h"
#include "proto/job.pb.h"
#include "proto/report.pb.h"

namespace gradsync {

// Turns the pulses of one launch into counters, which go on from where earlier launches left them.
class LiveSeries {
 public:
  // `series` must outlive this. The histogram follows the steps of `timed_rank`.
  LiveSeries(const v1::Job& job, int timed_rank, SeriesSet& series);
  LiveSeries(const LiveSeries&) = delete;
  LiveSeries& operator=(const LiveSeries&) = delete;
  ~LiveSeries();

  // Says whether the process has done anything since its last pulse.
  bool Add(const v1::Pulse& pulse);

  void SetLoss(double loss);

 private:
  void AddSteps(const v1::Pulse& pulse);
  // Raises a counter by what a process's own total has gained, and says whether that was anything.
  bool CountBytes(prometheus::Counter& counter, int64_t total);

  const double batch_size_;
  const int shrink_;
  const int timed_rank_;
  SeriesSet& series_;
  std::map<const prometheus::Counter*, int64_t> counted_bytes_;
};

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_METRICS_LIVE_SERIES_H_
