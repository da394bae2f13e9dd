#include "compare/report/result_table.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "compare/report/graph_wording.h"
#include "compare/report/result_view.h"
#include "compare/report/wording.h"
#include "compare/units.h"
#include "compare/wires.h"

namespace gradsync::report {
namespace {

using v1::Run;

struct Column {
  std::string_view title;
  std::string (*cell)(const Run&);
  bool needs_baseline = false;
  // The column appears if this holds for a run; by default, if a run has a cell.
  bool (*is_needed)(const Run&) = nullptr;
};

std::string Share(double ratio) { return ratio > 0 ? Percent(ratio) : ""; }

bool HasServerHosts(const Run& run) {
  return run.efficiency() > 0 && run.hosts() > run.worker_hosts();
}

constexpr auto kColumns = std::to_array<Column>({
    {"To accuracy", TimeToAccuracy},
    {"Efficiency", [](const Run& r) { return Share(r.efficiency()); }, true},
    {"95% interval", Interval},
    {"Bound", [](const Run& r) { return Share(r.efficiency_bound()); }},
    {"Per machine", [](const Run& r) { return Share(r.efficiency_per_machine()); }, true,
     HasServerHosts},
    {"Samples/s", SampleRate},
    {"Nodes/s", NodeRate},
    {"Accuracy", GraphAccuracy},
    {"Steps/s", StepRate},
    {"Step", [](const Run& r) { return FormatSeconds(r.step_seconds()); }},
    {"Compute", [](const Run& r) { return FormatSeconds(r.compute_seconds()); }},
    {"Exposed", [](const Run& r) { return FormatSeconds(r.exposed_comm_seconds()); }},
    {"Sent", SentBytes},
    {"Boundary", BoundaryBytes},
    {"Weights", WeightBytes},
    {"Cost of a million samples", SampleCost},
    {"Wire", DescribeWire, false, HasNotableWire},
});

Table::Row MakeRow(const Run& run, const std::vector<Column>& columns, bool baseline_distorted) {
  Table::Row row = {RunName(run), run.id()};
  if (!HasFigures(run)) {
    row.absence = Absence(run);
    return row;
  }
  row.distorted = IsDistorted(run);
  for (const Column& column : columns) {
    std::string& cell = row.cells.emplace_back(column.cell(run));
    if (!cell.empty() && column.needs_baseline && (row.distorted || baseline_distorted)) {
      cell += kDagger;
    }
  }
  return row;
}

}  // namespace

Table MakeTable(const v1::Result& result) {
  Table table;
  std::vector<Column> columns;
  const Runs runs = AllRuns(result);
  for (const Column& column : kColumns) {
    const auto needs_it = [&](const Run* r) {
      return HasFigures(*r) && (column.is_needed ? column.is_needed(*r) : !column.cell(*r).empty());
    };
    if (std::ranges::none_of(runs, needs_it)) continue;
    columns.push_back(column);
    table.titles.emplace_back(column.title);
  }
  table.groups.push_back({"1 worker alone"});
  for (const Run* run : Baselines(result))
    table.groups[0].rows.push_back(MakeRow(*run, columns, false));
  for (const Setting& setting : SettingsOf(result)) {
    Table::Group& group = table.groups.emplace_back();
    group.name = SettingName(setting.runs[0]->workers(), setting.runs[0]->link());
    for (const Run* run : setting.runs) {
      group.rows.push_back(MakeRow(*run, columns, IsDistorted(BaselineOf(result, *run))));
    }
  }
  return table;
}

}  // namespace gradsync::report
