#include "cli/tables.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/system.h"
#include "cli/text.h"
#include "compare/report/graph_wording.h"
#include "compare/report/result_view.h"
#include "compare/report/wording.h"
#include "compare/result_file.h"
#include "compare/units.h"
#include "compare/wires.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

using v1::Run;
using Runs = std::vector<const Run*>;

struct Column {
  std::string_view title;
  std::string (*cell)(const Run&);
  // The column appears if this holds for a run; by default, if a run has a cell.
  bool (*is_needed)(const Run&) = nullptr;
};

std::string Percent(double ratio) {
  return ratio > 0 ? absl::StrFormat("%.1f%%", 100 * ratio) : "";
}

std::string Interval(const Run& run) {
  if (run.efficiency_low() == run.efficiency_high()) return "";
  return absl::StrFormat("%.1f-%.1f", 100 * run.efficiency_low(), 100 * run.efficiency_high());
}

std::string PerMachine(const Run& run) {
  return run.hosts() > run.worker_hosts() ? Percent(run.efficiency_per_machine()) : "";
}

std::string Cost(const Run& run) {
  return run.has_cost_per_million_samples()
             ? absl::StrFormat("%.4g", run.cost_per_million_samples())
             : "";
}

bool IsPredicted(const Run& run) { return run.source() == "predicted"; }

bool IsBench(const v1::Result& result) { return result.runs(0).bytes() > 0; }

constexpr auto kStepColumns = std::to_array<Column>({
    {"to accuracy", report::TimeToAccuracy},
    {"step", [](const Run& r) { return FormatSeconds(r.step_seconds()); }},
    {"samples/s", report::SampleRate},
    {"nodes/s", report::NodeRate},
    {"accuracy", report::GraphAccuracy},
    {"steps/s", report::StepRate},
    {"efficiency", [](const Run& r) { return Percent(r.efficiency()); }},
    {"95% range", Interval},
    {"bound", [](const Run& r) { return Percent(r.efficiency_bound()); }},
    {"/machine", PerMachine},
    {"compute", [](const Run& r) { return FormatSeconds(r.compute_seconds()); }},
    {"exposed", [](const Run& r) { return FormatSeconds(r.exposed_comm_seconds()); }},
    {"sent", report::SentBytes},
    {"boundary", report::BoundaryBytes},
    {"weights", report::WeightBytes},
    {"cost/M", Cost},
    {"wire", DescribeWire, HasNotableWire},
});

std::string Gigabytes(double bytes) { return absl::StrFormat("%.3f", bytes / 1e9); }

constexpr auto kBenchColumns = std::to_array<Column>({
    {"carried by", [](const Run& r) { return r.algorithm(); }},
    {"time", [](const Run& r) { return FormatSeconds(r.seconds()); }},
    {"algorithm GB/s", [](const Run& r) { return Gigabytes(r.algorithm_bytes_per_second()); }},
    {"bus GB/s", [](const Run& r) { return Gigabytes(r.bus_bytes_per_second()); }},
    {"of bound", [](const Run& r) { return Percent(r.bound_seconds() / r.seconds()); }},
    {"wrong", [](const Run& r) { return IsPredicted(r) ? "" : absl::StrCat(r.wrong_elements()); }},
    {"wire", DescribeWire, HasNotableWire},
});

constexpr auto kPlanColumns = std::to_array<Column>({
    {"mode", [](const Run& r) { return r.mode(); }},
    {"workers", [](const Run& r) { return absl::StrCat(r.workers()); }},
    {"servers", [](const Run& r) { return r.config().servers(); }},
    {"algorithm", [](const Run& r) { return r.algorithm(); }},
    {"link", [](const Run& r) { return r.link(); }},
    {"shrink", [](const Run& r) { return r.shrink() > 1 ? absl::StrCat(r.shrink()) : ""; }},
    {"steps",
     [](const Run& r) { return r.config().steps() > 0 ? absl::StrCat(r.config().steps()) : ""; }},
    {"launches", [](const Run& r) { return absl::StrCat(r.config().repeats()); }},
});

// A run stays "planned" until a launch of it has finished, even if a signal cut one short.
std::string_view WordForUnfinished(const v1::Result& result) {
  if (result.status() != "stopped") return "not run";
  return result.command() == "train" ? "stopped" : "not finished";
}

// Only runs in the state `shown` get cells.
std::string Table(const v1::Result& result, const Runs& runs, std::span<const Column> columns,
                  std::string_view shown) {
  std::vector<std::vector<std::string>> rows = {{"run"}};
  for (const Run* run : runs) {
    rows.push_back({run->id()});
    if (run->status() != shown)
      rows.back().emplace_back(run->status() == "failed" ? "failed" : WordForUnfinished(result));
  }
  for (const Column& column : columns) {
    const auto needs_it = [&](const Run* r) {
      return r->status() == shown &&
             (column.is_needed != nullptr ? column.is_needed(*r) : !column.cell(*r).empty());
    };
    if (std::ranges::none_of(runs, needs_it)) continue;
    rows[0].emplace_back(column.title);
    for (size_t i = 0; i < runs.size(); ++i) {
      if (runs[i]->status() == shown) rows[i + 1].push_back(column.cell(*runs[i]));
    }
  }
  return AlignColumns(rows);
}

std::string DescribeSteps(const v1::Job& job) {
  if (job.model().empty()) return report::DescribeProgramOrProfile(job);
  if (IsGraph(job)) {
    return absl::StrCat(report::DescribeGraphModel(job), ", ",
                        job.device() == "cuda" ? "a GPU" : Plural(job.threads(), "thread"),
                        " per worker");
  }
  const std::string batch = job.has_global_batch_size()
                                ? absl::StrCat(job.global_batch_size(), " in all")
                                : absl::StrCat(job.batch_size());
  return absl::StrFormat(
      "%s on %s data, batch %s and %s per worker%s", job.model(), job.data(), batch,
      job.device() == "cuda" ? "a GPU" : Plural(job.threads(), "thread"),
      job.accumulate() > 1 ? absl::StrCat(", ", job.accumulate(), " passes a step") : "");
}

std::string DescribeNetwork(const v1::Result& result) {
  if (result.runs(0).link().empty()) return "transport " + result.runs(0).transport();
  std::vector<std::string> links;
  for (const Run& run : result.runs()) {
    const std::string link = run.shrink() > 1
                                 ? absl::StrCat(run.link(), " shrunk ", run.shrink(), " times")
                                 : run.link();
    if (std::ranges::count(links, link) == 0) links.push_back(link);
  }
  const bool in_lab = result.runs(0).config().has_shrink();
  return (in_lab ? "lab links of " : "links of ") + absl::StrJoin(links, ", ") +
         report::DescribeLayout(result.runs(0).config());
}

std::string Heading(const v1::Result& result) {
  const Run& run = result.runs(0);
  const std::string work =
      IsBench(result) ? absl::StrCat("Push-pull of one float32 tensor",
                                     run.device() == "cuda" ? " on GPUs" : "")
                      : DescribeSteps(run.config()) + report::DescribeSlowdown(run.config());
  return Wrap("", absl::StrFormat("%s, %s (%s)", work, DescribeNetwork(result),
                                  result.status() == "planned" ? "planned" : run.source()));
}

std::string TrainingSummary(const Run& run) {
  const std::string_view sample = IsGraph(run.config()) ? "node" : "sample";
  std::string text;
  if (!run.losses().empty()) {
    absl::StrAppendFormat(&text, "Loss %.4f at the first step and %.4f at step %d.\n",
                          run.losses(0), *run.losses().rbegin(), run.losses_size());
  }
  if (!run.link().empty() && !run.bottleneck().empty()) {
    text +=
        Wrap("", absl::StrCat("The links allow no step under ", FormatSeconds(run.bound_seconds()),
                              ". Here, ", run.bottleneck(), "."));
  }
  if (run.efficiency() > 0) {
    absl::StrAppendFormat(&text, "One worker alone %s %.1f %ss/s.\n",
                          run.config().has_baseline() ? "was given as" : "took",
                          run.baseline_samples_per_second(), sample);
  }
  if (run.loss_scale() > 0) {
    absl::StrAppendFormat(&text, "The loss scale ended at %.0f, after %s.\n", run.loss_scale(),
                          Plural(run.skipped_steps(), "skipped step"));
  }
  if (run.has_test_accuracy()) {
    absl::StrAppendFormat(
        &text, "Test accuracy %.2f%% on %s%s.\n", 100 * run.test_accuracy(),
        Plural(run.test_samples(), sample),
        run.has_best_step()
            ? absl::StrFormat(", after step %d, which had the best validation accuracy",
                              run.best_step())
            : "");
  }
  return text;
}

std::string Partitions(const v1::Result& result) {
  std::string text;
  for (const std::string& sentence : report::DescribePartitions(result)) text += Wrap("", sentence);
  return text;
}

// What was decided for the user.
std::string Choices(const v1::Result& result) {
  std::string text;
  for (const std::string& combination : result.left_out()) text += Wrap("left out: ", combination);
  if (result.status() == "planned" && std::ranges::any_of(result.runs(), IsRepeatOverTcp))
    text += Wrap("", "A run that ends in -tcp is dropped if the run above it uses TCP by itself.");
  const auto told = std::ranges::find_if(result.runs(), [](const Run& run) {
    return run.config().overlap().empty() && !run.overlap().empty();
  });
  if (told != result.runs().end()) text += Wrap("the program chose ", "overlap " + told->overlap());
  std::vector<std::string> chosen;
  for (const Run& run : result.runs()) {
    const bool chose = run.config().algorithm() == "auto" && run.algorithm() != "auto";
    // A bench has a column for it.
    if (chose && run.workers() > 1 && run.bytes() == 0)
      chosen.push_back(absl::StrCat(run.algorithm(), " for ", run.id()));
  }
  return chosen.empty() ? text : text + Wrap("auto chose ", absl::StrJoin(chosen, ", "));
}

std::string Gains(const v1::Result& result) {
  std::string text;
  for (const std::string& gain : report::FullOverlapGains(result)) text += Wrap("  ", gain);
  return text.empty() ? ""
                      : "With overlap into the next forward, which the recording lacked:\n" + text;
}

std::string Bullets(std::string_view title, const auto& sentences) {
  std::string text;
  for (const std::string& sentence : sentences) text += Wrap("  - ", sentence);
  return text.empty() ? "" : absl::StrCat(title, "\n", text);
}

std::string BesideMeasured(const v1::Result& result) {
  std::vector<std::string> sentences;
  for (const Run& other : result.prediction().measured()) {
    const auto own = std::ranges::find_if(result.runs(), [&](const Run& run) {
      return run.workers() == other.workers() && report::RunName(run) == report::RunName(other) &&
             (other.link().empty() || other.link() == run.link());
    });
    if (own == result.runs().end() || own->status() != "ok") continue;
    sentences.push_back(absl::StrFormat("%s: %s a step, %+.1f%% from the %s %s", own->id(),
                                        FormatSeconds(own->step_seconds()),
                                        100 * (own->step_seconds() / other.step_seconds() - 1),
                                        other.source(), FormatSeconds(other.step_seconds())));
  }
  return Bullets("Beside --measured:", sentences);
}

std::string AdviceIn(const v1::Prediction& prediction) {
  if (prediction.advice().empty()) return "";
  std::vector<std::string> answers;
  for (const v1::Advice& advice : prediction.advice()) answers.push_back(advice.answer());
  return absl::StrCat(Bullets("Advice:", answers), "To run it:\n  ", prediction.train_command(),
                      "\n");
}

// Says each failure and warning once, with the runs that it concerns.
std::string Notes(const Runs& runs) {
  struct Note {
    std::string_view lead;
    std::string_view message;
    std::vector<std::string_view> ids;
  };
  std::vector<Note> notes;
  const auto add = [&](std::string_view lead, std::string_view message, const Run& run) {
    auto note = std::ranges::find(notes, message, &Note::message);
    if (note == notes.end()) note = notes.insert(note, {lead, message});
    note->ids.push_back(run.id());
  };
  for (const Run* run : runs) {
    if (run->status() == "failed") add("failed: ", FirstLine(run->error()), *run);
    for (const v1::Warning& warning : run->warnings())
      add("warning: ", FirstLine(warning.message()), *run);
  }
  std::string text;
  for (const Note& note : notes) {
    text += Wrap(note.lead, absl::StrCat(absl::StrJoin(note.ids, ", "), ": ", note.message));
  }
  return text;
}

}  // namespace

std::string FormatResult(const v1::Result& result) {
  const Runs runs = report::AllRuns(result);
  const Runs judged(runs.begin(), runs.end() - result.with_full_overlap_size());

  std::vector<std::string> paragraphs = {Heading(result)};
  if (result.status() == "planned") {
    paragraphs.push_back(Table(result, runs, kPlanColumns, "planned"));
  } else if (IsBench(result)) {
    paragraphs.push_back(Table(result, runs, kBenchColumns, "ok"));
  } else if (result.runs(0).status() == "ok" && result.runs(0).step_seconds() == 0 &&
             RunsProgram(result.runs(0).config())) {
    paragraphs.emplace_back("It marked no steps, so there is no timing.\n");
  } else {
    paragraphs.push_back(Table(result, judged, kStepColumns, "ok"));
  }
  if (result.command() == "train") paragraphs.push_back(TrainingSummary(result.runs(0)));
  paragraphs.push_back(Partitions(result));
  paragraphs.push_back(Choices(result) + Notes(runs));
  for (const v1::Verdict& verdict : result.verdicts())
    paragraphs.push_back(Wrap("", verdict.reason()));
  paragraphs.push_back(Gains(result));
  paragraphs.push_back(BesideMeasured(result));
  paragraphs.push_back(Bullets("This assumes:", result.prediction().assumptions()));
  paragraphs.push_back(AdviceIn(result.prediction()));
  std::erase(paragraphs, "");
  return absl::StrJoin(paragraphs, "\n");
}

absl::Status PrintResult(const v1::Result& result, bool json, std::ostream& out) {
  ASSIGN_OR_RETURN(const std::string text, json ? ToJson(result) : FormatResult(result));
  return Deliver(text, out);
}

}  // namespace gradsync
