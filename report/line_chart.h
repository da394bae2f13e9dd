#ifndef GRADSYNC_REPORT_LINE_CHART_H_
#define GRADSYNC_REPORT_LINE_CHART_H_

#include <map>
#include <string>
#include <vector>

#include "report/chart_parts.h"

namespace gradsync::report {

// A figure of another origin than its curve's, drawn in a ring and joined to nothing.
struct LonePoint {
  int x = 0;
  Estimate estimate;
  std::string source;  // For the legend: "measured".
};

struct Curve {
  std::string name;
  int style = 0;
  std::map<int, Estimate> points;  // By x, which is at least 1.
  std::vector<LonePoint> lone_points;
};

struct LineChart {
  std::string title;
  std::string x_title;
  std::string (*format_y)(double);
  // Puts x on a logarithmic scale, and the points of one x side by side so that none hides
  // another. That would misplace them against an ideal that is not level.
  bool spread = false;
  // Puts both x and y on logarithmic scales, which keeps a proportional ideal straight.
  bool log_log = false;
  std::vector<Curve> curves;    // At least one has a point above 0.
  std::map<int, double> ideal;  // By x; may be empty.
  // Where a curve begins unless it has a point at that x: at most one, which all curves share.
  std::map<int, Estimate> origin;
};

// Returns the points and lone points of all curves, by x.
std::multimap<int, Estimate> PointsOf(const LineChart& chart);

// A <figure>, with y from 0 unless it is logarithmic.
std::string DrawLines(const LineChart& chart);

// Explains what the chart shows, and nothing else. Charts of the same curves can share it.
std::string DrawLegend(const LineChart& chart);

}  // namespace gradsync::report

#endif  // GRADSYNC_REPORT_LINE_CHART_H_
