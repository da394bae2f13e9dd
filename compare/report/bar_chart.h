#ifndef GRADSYNC_COMPARE_REPORT_BAR_CHART_H_
#define GRADSYNC_COMPARE_REPORT_BAR_CHART_H_

#include <string>
#include <vector>

#include "compare/report/chart_parts.h"

// Level bars from 0, one to a row, with their words beside them or, where that is too narrow,
// above them.

namespace gradsync::report {

struct BarWords {
  std::string name;
  std::string figure;  // Or why there is no bar.
  std::string remark;
};

struct EstimateBar {
  BarWords words;
  int style = 0;
  Estimate estimate;
};

// With their intervals and bounds, a line at `ideal`, which is above 0, and a legend.
std::string DrawEstimateBars(const std::vector<EstimateBar>& bars, double ideal);

struct SplitBar {
  BarWords words;
  double light = 0;
  double dark = 0;  // Follows the light part.
  bool distorted = false;
};

// A bar of `full`, which is above 0, takes the whole width.
std::string DrawSplitBars(const std::vector<SplitBar>& bars, double full);
std::string DrawSplitLegend(std::string_view light, std::string_view dark);

}  // namespace gradsync::report

#endif  // GRADSYNC_COMPARE_REPORT_BAR_CHART_H_
