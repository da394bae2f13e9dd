#include "compare/report/page.h"

#include <algorithm>
#include <exception>
#include <inja/inja.hpp>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compare/report/chart_parts.h"
#include "compare/report/first_answer_wording.h"
#include "compare/report/graph_wording.h"
#include "compare/report/result_charts.h"
#include "compare/report/result_table.h"
#include "compare/report/result_view.h"
#include "compare/report/winner_map.h"
#include "compare/report/wording.h"
#include "compare/units.h"
#include "runtime/job_options.h"

namespace gradsync::report {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Table::Row, name, id, absence, cells, distorted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Table::Group, name, rows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Table, titles, groups)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(WinnerMap::Cell, outcome, winner, margin,
                                                  efficiency)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(WinnerMap::Row, workers, cells)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(WinnerMap, links, rows)

namespace {

using nlohmann::json;

#include "compare/report/page_files.inc"

// Escapes every string, except under a key that ends in "_html"; inja can only escape all or none.
// Empty strings become null, which inja takes for false.
void PrepareStrings(json& data, bool is_html = false) {
  if (data.is_string()) {
    const auto& text = data.get_ref<const std::string&>();
    if (text.empty()) {
      data = nullptr;
    } else if (!is_html) {
      data = EscapeHtml(text);
    }
  } else if (data.is_structured()) {
    for (const auto& item : data.items())
      PrepareStrings(item.value(), item.key().ends_with("_html"));
  }
}

json SettingData(const v1::Result& result, const Setting& setting) {
  const v1::Verdict& verdict = setting.verdict ? *setting.verdict : v1::Verdict::default_instance();
  return {
      {"name", SettingName(setting.runs[0]->workers(), setting.runs[0]->link())},
      {"workers", setting.runs[0]->workers()},
      {"fastest", OutcomeName(verdict.fastest())},
      {"margin", WinningMargin(verdict)},
      {"cheapest", OutcomeName(verdict.cheapest())},
      {"fewest_servers", verdict.fewest_servers()},
      {"reason", Reasons(setting)},
      {"steps_html", DrawSteps(result, setting)},
  };
}

json ScalingData(const v1::Result& result) {
  json links = json::array();
  for (const ScalingCharts& charts : DrawScaling(result)) {
    links.push_back({{"link", LinkName(charts.link)},
                     {"legend_html", charts.legend},
                     {"efficiency_html", charts.efficiency},
                     {"throughput_html", charts.throughput}});
  }
  return links;
}

// Each failure and warning once, with the runs that it concerns. Failures come first.
json NoteData(const v1::Result& result) {
  json notes = json::array();
  const auto add = [&](std::string_view kind, const std::string& message, const v1::Run& run) {
    auto note = std::find_if(notes.begin(), notes.end(),
                             [&](const json& each) { return each["message"] == message; });
    if (note == notes.end()) note = notes.insert(note, json{{"kind", kind}, {"message", message}});
    (*note)["ids"].push_back(run.id());
  };
  const Runs runs = AllRuns(result);
  for (const v1::Run* run : runs) {
    if (run->status() == "failed") add("failed", run->error(), *run);
  }
  for (const v1::Run* run : runs) {
    for (const v1::Warning& warning : run->warnings()) {
      add(warning.distorts() ? "distorted" : "warning", warning.message(), *run);
    }
  }
  return notes;
}

// Null unless the result is a prediction.
json PredictionData(const v1::Result& result) {
  if (!IsPrediction(result)) return nullptr;
  const v1::Prediction& prediction = result.prediction();
  json data = {
      {"recorded_first", result.baseline().config().profile().empty()},
      {"advice", json::array()},
      {"train_command", prediction.train_command()},
      {"assumptions", json::array()},
  };
  for (const v1::Advice& advice : prediction.advice()) data["advice"].push_back(advice.answer());
  for (const std::string& text : prediction.assumptions()) data["assumptions"].push_back(text);
  return data;
}

// 0 until a run other than the baseline has finished.
int MostHosts(const v1::Result& result) {
  int hosts = 0;
  for (const v1::Run& run : result.runs()) hosts = std::max(hosts, run.hosts());
  return hosts;
}

// The baseline's has no straggler, and may have fewer steps.
const v1::Job& JobOfRuns(const v1::Result& result) {
  return result.runs().empty() ? result.baseline().config() : result.runs(0).config();
}

std::string DescribeNetwork(const v1::Result& result) {
  const v1::Job& job = result.baseline().config();
  const bool predicted = IsPrediction(result);
  if (job.link().empty() && !predicted) {
    const int hosts = MostHosts(result);
    std::string text = "transport " + job.transport();
    if (hosts > 0)
      absl::StrAppend(&text, hosts > 1 ? ", on up to " : ", on ", Plural(hosts, "host"));
    if (!job.hostfile().empty()) absl::StrAppend(&text, ", from ", job.hostfile());
    return text;
  }
  std::vector<std::string> links;
  for (const v1::Run& run : result.runs()) {
    std::string link = LinkName(run.link());
    if (run.shrink() > 1) {
      absl::StrAppend(&link, predicted ? " (modelled" : " (run", " at 1/", run.shrink(), " scale)");
    }
    if (std::ranges::count(links, link) == 0) links.push_back(std::move(link));
  }
  return absl::StrCat(predicted ? "simulated links: " : "links emulated on one machine: ",
                      absl::StrJoin(links, ", "), DescribeLayout(job));
}

std::string DescribeRounds(const v1::Result& result) {
  if (IsPrediction(result)) return "simulated; no worker or server was started for it";
  const v1::Job& job = result.baseline().config();
  const std::string steps = JobOfRuns(result).has_target_accuracy()
                                ? "up to " + Plural(JobOfRuns(result).steps(), "step")
                                : Plural(job.steps(), "step");
  return absl::StrCat(Plural(job.repeats(), "round"), " of ", steps, ", with ",
                      Plural(job.threads(), "compute thread"), " per worker");
}

json EnvironmentData(const v1::Result& result) {
  const v1::Environment& environment = result.environment();
  const v1::Job& job = result.baseline().config();
  json rows = json::array();
  const auto add = [&](std::string_view name, const std::string& value) {
    if (!value.empty()) rows.push_back({{"name", name}, {"value", value}});
  };
  add("Work", DescribeWork(job) + DescribeSlowdown(JobOfRuns(result)));
  add("Network", DescribeNetwork(result));
  add("Each run", DescribeRounds(result));
  add("Command ran on", absl::StrCat(environment.cpu(), environment.cpu().empty() ? "" : ", ",
                                     Plural(environment.cores(), "core")));
  add("gradsync", environment.gradsync());
  add("Framework", environment.framework());
  add("gRPC", environment.grpc());
  add("Protobuf", environment.protobuf());
  add("MPI", environment.mpi());
  return rows;
}

json PageData(const v1::Result& result) {
  const std::vector<Setting> settings = SettingsOf(result);
  json data = {
      {"style_html", kPageCss},
      {"headline", Headline(result)},
      {"work", DescribeWork(result.baseline().config()) + DescribeSlowdown(JobOfRuns(result))},
      {"source", result.baseline().source()},
      {"prediction", PredictionData(result)},
      {"first_answer", nullptr},
      {"in_lab", !result.baseline().link().empty()},
      {"on_one_machine", MostHosts(result) == 1},
      {"caveats", Caveats(result)},
      {"settings", json::array()},
      {"has_one_setting", settings.size() == 1},
      {"has_fewest_servers",
       std::ranges::any_of(result.verdicts(), &v1::Verdict::has_fewest_servers)},
      {"is_graph", IsGraph(result.baseline().config())},
      {"partitions", DescribePartitions(result)},
      {"has_costs", std::ranges::any_of(result.runs(), &v1::Run::has_cost_per_million_samples)},
      {"map", MakeWinnerMap(result)},
      {"efficiencies_html", settings.size() == 1 ? DrawEfficiencies(result, settings[0]) : ""},
      {"scaling", ScalingData(result)},
      {"step_legend_html", DrawStepLegend()},
      {"table", MakeTable(result)},
      {"full_overlap_gains", FullOverlapGains(result)},
      {"notes", NoteData(result)},
      {"environment", EnvironmentData(result)},
      {"command_line", result.command_line()},
  };
  std::string_view last_link;
  for (const Setting& setting : settings) {
    const std::string_view link = setting.runs[0]->link();
    json& row = data["settings"].emplace_back(SettingData(result, setting));
    row["new_link"] = std::exchange(last_link, link) == link ? "" : LinkName(link);
  }
  return data;
}

// A first answer's page is that of its prediction, with what was measured and what to try next.
json FirstAnswerPageData(const v1::Result& result) {
  const v1::Result predicted = PredictedPart(result);
  json data = PageData(predicted);
  json& answer = data["first_answer"] = {
      {"cluster", DescribePredictedCluster(result)},
      {"source_here", result.runs(0).source()},
      {"job_here", DescribeJobHere(result)},
      {"runs_here", DescribeRunsHere(result)},
  };
  for (const Setting& setting : SettingsOf(predicted)) {
    answer["verdicts"].push_back(SummarizeVerdict(setting));
  }
  for (const v1::FirstAnswer::Suggestion& next : result.first_answer().try_next()) {
    answer["try_next"].push_back({{"purpose", next.purpose()}, {"command", next.command()}});
  }
  return data;
}

}  // namespace

absl::StatusOr<std::string> FormatPage(const v1::Result& result) try {
  inja::Environment inja;
  inja.set_trim_blocks(true);
  inja.set_lstrip_blocks(true);
  json data = result.has_first_answer() ? FirstAnswerPageData(result) : PageData(result);
  PrepareStrings(data);
  return inja.render(kPageHtml, data);
} catch (const std::exception& error) {
  return absl::InternalError(absl::StrCat("cannot make the report: ", error.what()));
}

}  // namespace gradsync::report
