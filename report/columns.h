#ifndef GRADSYNC_REPORT_COLUMNS_H_
#define GRADSYNC_REPORT_COLUMNS_H_

#include <string>
#include <string_view>
#include <vector>

#include "proto/result.pb.h"
#include "report/result_view.h"

// The columns of every table of runs, in the terminal and in report.html. result.csv needs no list,
// since it has every field of a run.

namespace gradsync::report {

struct Column {
  // The terminal orders its columns by this, and report.html by its own order of these.
  enum Topic { kTarget, kStep, kThroughput, kEfficiency, kOther };
  using Cell = std::string (*)(const v1::Run&);

  std::string_view terminal_title;
  Cell cell;
  std::string_view page_title;
  Topic topic = kOther;
  Cell page_cell = nullptr;  // Replaces `cell` in report.html, which has more room.
  // A table has the column if this holds for one of its runs. By default, a run must have a cell.
  bool (*is_needed)(const v1::Run&) = nullptr;
  bool needs_baseline = false;  // A distorted baseline distorts this figure too.
};

// Each returns the columns that `runs` need, in order. Only the first two are for runs of steps.
std::vector<Column> PageColumns(const Runs& runs);
std::vector<Column> StepColumns(const Runs& runs);
std::vector<Column> BenchColumns(const Runs& runs);
std::vector<Column> PlanColumns(const Runs& runs);

}  // namespace gradsync::report

#endif  // GRADSYNC_REPORT_COLUMNS_H_
