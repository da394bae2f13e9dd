// report.html of a prediction, from results that are made up here.

#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "job/stored_job.h"
#include "report/line_chart.h"
#include "report/page.h"
#include "report/result_charts.h"
#include "report/winner_map.h"
#include "report/wording.h"
#include "tests/status_matchers.h"

namespace gradsync::report {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

// One worker alone takes a second for 100 samples.
v1::Run MakeRun(const std::string& mode, int workers, const std::string& link, double efficiency,
                const std::string& source = "predicted") {
  v1::Run run;
  run.set_id(absl::StrCat(mode, "-", workers, "w-", link));
  run.set_status("ok");
  run.set_source(source);
  run.set_mode(mode);
  run.set_colocated(mode == "ps");
  run.set_algorithm("auto");
  run.set_workers(workers);
  run.set_link(link);
  run.set_shrink(1);
  Job job = {.workload = Replay{.profile = "resnet50", .batch_size = 100}, .workers = workers};
  if (!link.empty()) job.placement = SimulatedCluster{{.link = ParseRate(link).value()}};
  *run.mutable_config() = ToProto(job);
  run.set_compute_seconds(1);
  run.set_step_seconds(1 / efficiency);
  run.set_exposed_comm_seconds(1 / efficiency - 1);
  run.set_samples_per_second(100 * workers * efficiency);
  run.set_efficiency(efficiency);
  run.set_efficiency_low(efficiency);
  run.set_efficiency_high(efficiency);
  return run;
}

// Allreduce's efficiency is 80%. The server's is the same with 64 workers, 90% with fewer and 50%
// with more.
v1::Result Predict(const std::vector<int>& counts, const std::vector<std::string>& links) {
  v1::Result result;
  result.set_command("predict");
  result.set_status("ok");
  *result.mutable_baseline() = MakeRun("allreduce", 1, links[0], 1);
  result.mutable_baseline()->set_id("baseline");
  for (const std::string& link : links) {
    for (int workers : counts) {
      const double ps = workers == 64 ? 0.8 : workers < 64 ? 0.9 : 0.5;
      *result.add_runs() = MakeRun("ps", workers, link, ps);
      *result.add_runs() = MakeRun("allreduce", workers, link, 0.8);
      v1::Verdict& verdict = *result.add_verdicts();
      verdict.set_workers(workers);
      verdict.set_link(link);
      verdict.set_fastest(workers == 64 ? "tie" : workers < 64 ? "ps" : "allreduce");
      verdict.set_margin((workers < 64 ? ps / 0.8 : 0.8 / ps) - 1);
    }
  }
  return result;
}

void AddMeasured(const v1::Run& run, v1::Result& result) {
  *result.mutable_prediction()->add_measured() = run;
}

// Also checks what holds for every prediction's page.
std::string Page(const v1::Result& result) {
  const absl::StatusOr<std::string> page = FormatPage(result);
  EXPECT_OK(page.status());
  const std::string html = page.value_or("");
  EXPECT_THAT(html, HasSubstr("The compute and the network were simulated"));
  EXPECT_THAT(html, Not(ContainsRegex("emulated|(was|were) real|[0-9] round|launch|one machine")));
  EXPECT_THAT(html, Not(ContainsRegex("[^a-z](nan|inf)[^a-z]|<script|(width|height)=\"-")));
  return html;
}

TEST(PredictedReport, SaysThatItIsSimulated) {
  v1::Result result = Predict({8}, {"10gbit"});
  EXPECT_THAT(Page(result),
              AllOf(HasSubstr("<h1>In simulation, the parameter server is"),
                    HasSubstr(">predicted<"), HasSubstr("simulated links: 10 Gbit/s<"),
                    Not(ContainsRegex("95% interval|recorded first|Advice|assum|Cost"))));

  result.mutable_baseline()->mutable_config()->clear_profile();
  result.mutable_baseline()->mutable_config()->set_model("mlp");
  result.mutable_runs(0)->set_shrink(4);
  result.mutable_runs(1)->set_status("planned");
  result.set_status("stopped");
  EXPECT_THAT(Page(result), AllOf(HasSubstr("recorded first"), HasSubstr("modelled at 1/4 scale"),
                                  HasSubstr("Unfinished: 1 of 2 runs simulated.")));
}

TEST(PredictedReport, PutsTheAdviceFirst) {
  v1::Result result = Predict({8, 64, 256, 1024}, {"100gbit", "800mbit", "25gbit"});
  v1::Prediction& prediction = *result.mutable_prediction();
  prediction.add_advice()->set_answer("Use <8> workers.");
  prediction.set_train_command("gradsync train -- a <b");
  prediction.add_assumptions("Links & switches lose nothing.");
  result.mutable_runs(0)->set_cost_per_million_samples(12.3);
  AddMeasured(MakeRun("ps", 4, "100gbit", 0.85, "replayed"), result);
  AddMeasured(MakeRun("allreduce", 8, "100gbit", 0.78, "replayed"), result);
  const std::string page = Page(result);
  size_t at = 0;
  for (const char* part :
       {"<li>Use &lt;8&gt; workers.</li>", "<pre>gradsync train -- a &lt;b</pre>",
        "<td class=\"ps\">", "by 12.5%", "best 90.0%", "How it scales", "in a ring: replayed",
        "Cost of a million samples", "<td>12.30</td>", "<li>Links &amp; switches lose nothing.",
        "How to read this"}) {
    at = page.find(part, at);
    ASSERT_NE(at, std::string::npos) << part;
  }
}

TEST(PredictedReport, GivesSmallCostsThreeDigits) {
  v1::Run run;
  EXPECT_EQ(SampleCost(run), "");
  for (const auto& [cost, text] : std::map<double, std::string>{
           {0, "0.00"}, {0.00001234, "0.0000123"}, {0.5, "0.500"}, {1234.5, "1234.50"}}) {
    run.set_cost_per_million_samples(cost);
    EXPECT_EQ(SampleCost(run), text);
  }
}

TEST(WinnerMap, OrdersLinksByRateAndWorkersByCount) {
  const WinnerMap map = MakeWinnerMap(Predict({256, 8, 64}, {"100gbit", "800mbit", "25gbit"}));
  EXPECT_THAT(map.links, ElementsAre("800 Mbit/s", "25 Gbit/s", "100 Gbit/s"));
  ASSERT_THAT(map.rows, ElementsAre(FieldsAre(8, SizeIs(3)), FieldsAre(64, SizeIs(3)),
                                    FieldsAre(256, SizeIs(3))));
  EXPECT_THAT(map.rows[0].cells[0], FieldsAre("ps", "PS", "12.5%", "90.0%"));
  EXPECT_THAT(map.rows[1].cells[1], FieldsAre("tie", "tie", "", "80.0%"));
  EXPECT_THAT(map.rows[2].cells[2], FieldsAre("allreduce", "allreduce", "60.0%", "80.0%"));
}

TEST(WinnerMap, PrefersAnEfficiencyThatIsNotDistorted) {
  v1::Result result = Predict({8}, {"25gbit", "10gbit"});
  result.mutable_runs(0)->add_warnings()->set_distorts(true);
  EXPECT_EQ(MakeWinnerMap(result).rows.at(0).cells[1].efficiency, "80.0%");
  result.mutable_runs(1)->add_warnings()->set_distorts(true);
  EXPECT_EQ(MakeWinnerMap(result).rows.at(0).cells[1].efficiency, "90.0%†");
}

TEST(WinnerMap, TakesTwoSettingsOfAPrediction) {
  EXPECT_THAT(MakeWinnerMap(Predict({8}, {"10gbit"})).rows, IsEmpty());
  EXPECT_THAT(MakeWinnerMap(Predict({8, 64}, {"10gbit"})).rows, SizeIs(2));
}

TEST(MeasuredPoints, GoOnTheCurveOfTheirLinkAndName) {
  v1::Result result = Predict({8, 64}, {"10gbit", "25gbit"});
  AddMeasured(MakeRun("ps", 4, "25gbit", 0.75, "replayed"), result);
  AddMeasured(MakeRun("ps", 2, "", 0.75, "measured"), result);
  v1::Run other = MakeRun("ps", 16, "25gbit", 0.75, "replayed");
  other.mutable_config()->set_overlap("none");
  AddMeasured(other, result);
  const std::vector<ScalingCharts> charts = DrawScaling(result);
  ASSERT_THAT(charts, SizeIs(2));
  EXPECT_THAT(charts[0].legend_html + charts[0].efficiency_html, Not(ContainsRegex("[ \"]ring")));
  EXPECT_THAT(charts[1].legend_html, HasSubstr("in a ring: replayed<"));
  EXPECT_THAT(charts[1].efficiency_html,
              AllOf(HasSubstr("PS (colocated), replayed, at 4: 75%"), HasSubstr(">4</text>"),
                    Not(ContainsRegex("at (2|16):"))));
  EXPECT_THAT(charts[1].throughput_html, HasSubstr("PS (colocated), replayed, at 4: 300<"));
}

TEST(MeasuredPoints, OfRealHostsGoOnTheOnlyLink) {
  v1::Result result = Predict({8}, {"10gbit"});
  AddMeasured(MakeRun("allreduce", 128, "", 0.5, "measured"), result);
  const ScalingCharts charts = DrawScaling(result).at(0);
  EXPECT_THAT(charts.legend_html, HasSubstr("in a ring: measured<"));
  EXPECT_THAT(charts.throughput_html,
              ContainsRegex("x=\"96.00%\" y=\"[0-9.]+\"><title>allreduce, measured, at 128: 6.4k"));
}

TEST(LineChart, SpacesPowersEvenlyOnLogarithmicAxes) {
  LineChart chart = {"title", "x", [](double y) { return absl::StrCat(y); }};
  chart.log_log = true;
  chart.curves = {{"a", 0, {{1, {.value = 10}}, {32, {.value = 100}}, {1024, {.value = 1000}}}}};
  EXPECT_THAT(DrawLines(chart),
              AllOf(HasSubstr(R"(<svg x="50.00%" y="120.0"><title>a at 32: 100<)"),
                    HasSubstr(">10</text>"), HasSubstr(">1000</text>"), Not(HasSubstr(">0<"))));
}

}  // namespace
}  // namespace gradsync::report
