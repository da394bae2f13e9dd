#ifndef GRADSYNC_REPORT_BAR_CHART_H_
#define GRADSYNC_REPORT_BAR_CHART_H_

#include <string>
#include <vector>

#include "report/chart_parts.h"

// Horizontal bars from 0, one to a row, with their labels beside them or, where that is too narrow,
// above them.

namespace gradsync::report {

struct BarLabels {
  std::string name;
  std::string figure;  // Or why there is no bar.
  std::string remark;
};

struct EstimateBar {
  BarLabels labels;
  int style = 0;
  Estimate estimate;
};

// Draws the bars with their intervals and bounds, a line at `ideal`, which is above 0, and a
// legend.
std::string DrawEstimateBars(const std::vector<EstimateBar>& bars, double ideal);

struct SplitBar {
  BarLabels labels;
  double light = 0;
  double dark = 0;  // Follows the light part.
  bool distorted = false;
};

// A bar of `full`, which is above 0, takes the whole width.
std::string DrawSplitBars(const std::vector<SplitBar>& bars, double full);
std::string DrawSplitLegend(std::string_view light, std::string_view dark);

}  // namespace gradsync::report

#endif  // GRADSYNC_REPORT_BAR_CHART_H_
