#ifndef GRADSYNC_COMPARE_METRICS_FIGURE_SERIES_H_
#define GRADSYNC_COMPARE_METRICS_FIGURE_SERIES_H_

#include "compare/metrics/series.h"
#include "proto/result.pb.h"

namespace gradsync {

// Gives `series` a gauge for each figure and warning that a run of steps has.
void AddFigureSeries(const v1::Run& run, SeriesSet& series);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_METRICS_FIGURE_SERIES_H_
