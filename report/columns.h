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
  // report.html sorts its columns by topic. The terminal keeps the order in which they are listed.
  enum Topic { kTarget, kEfficiency, kThroughput, kStep, kOther };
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

// Returns the columns that these runs of steps need in report.html, in order.
std::vector<Column> PageColumns(const Runs& runs);

// Returns the columns that the result's `runs` need in the terminal, in order. A planned result
// shows their settings, and any other their figures.
std::vector<Column> TerminalColumns(const v1::Result& result, const Runs& runs);

}  // namespace gradsync::report

#endif  // GRADSYNC_REPORT_COLUMNS_H_
