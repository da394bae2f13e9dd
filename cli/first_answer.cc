#include "cli/first_answer.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/command_line.h"
#include "cli/job_command.h"
#include "cli/predict_command.h"
#include "cli/text.h"
#include "compare/report/first_answer_wording.h"
#include "compare/report/result_view.h"
#include "compare/report/wording.h"
#include "compare/units.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

constexpr auto kOutputFlags = std::to_array<std::string_view>({"json", "out", "resume", "dry-run"});

// What runs on this machine. Its times decide nothing, so one launch of a small job is enough. The
// model visibly learns, and each takes seconds even on a busy machine.
constexpr std::string_view kTrainingHere =
    "compare --model mlp --steps 100 --workers 2 --repeats 1";
constexpr std::string_view kReplayHere =
    "compare --profile resnet50-a100 --steps 6 --workers 2 --repeats 1";

// The cluster stays where the predictor has been checked: 8 workers, and links of up to 10 Gbit/s.
// On faster links, real TCP reaches far less than the rate. Allreduce also gets our own ring, which
// is simulated as the parameter server is, so that the speed assumed for NCCL cannot make it lose.
constexpr std::string_view kPrediction =
    "predict --profile resnet50-a100 --workers 8 --link 1gbit,10gbit "
    "--servers colocated,1,2,4,8 --algorithm nccl,ring";
constexpr std::string_view kCluster =
    "ResNet-50 on 8 hosts with one A100 each, at the speed that NVIDIA publishes for one";

// The predictions name our ring for the same reason.
constexpr auto kTryNext = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Predict it with your own step time, cluster and link",
     "gradsync predict --profile resnet50-a100 --step-time 0.2s --workers 8 --link 10G "
     "--algorithm ring"},
    {"Predict your own PyTorch script, once it uses gradsync.torch",
     "gradsync predict --workers 8 --link 10G --servers colocated,8 --algorithm ring "
     "-- python train.py"},
    {"Measure that script in both modes on your own hosts",
     "gradsync compare --hostfile hosts.txt --out results -- python train.py"},
});

absl::StatusOr<Request> ParseOwnCommand(std::string_view command) {
  const std::vector<std::string> arguments = absl::StrSplit(command, ' ');
  ASSIGN_OR_RETURN(const CommandLine line, ParseCommandLine(arguments));
  return std::get<Request>(line);
}

// Adds the predicted runs to this machine's, and replaces the verdict on those.
absl::Status AddPrediction(const System& system, v1::Result& result) {
  ASSIGN_OR_RETURN(const Request request, ParseOwnCommand(kPrediction));
  ASSIGN_OR_RETURN(const v1::Result predicted, MakePrediction(request, system));
  for (const v1::Run* run : report::AllRuns(predicted)) {
    if (report::HasFigures(*run)) continue;
    return absl::InternalError(absl::StrCat("cannot predict ", run->id(), ": ", run->error()));
  }
  result.mutable_runs()->MergeFrom(predicted.runs());
  *result.mutable_verdicts() = predicted.verdicts();
  *result.mutable_prediction() = predicted.prediction();
  result.set_command_line("gradsync compare");

  v1::FirstAnswer& answer = *result.mutable_first_answer();
  answer.set_cluster(kCluster);
  *answer.mutable_baseline() = predicted.baseline();
  answer.set_command_line(predicted.command_line());
  for (const auto& [purpose, command] : kTryNext) {
    v1::FirstAnswer::Suggestion& suggestion = *answer.add_try_next();
    suggestion.set_purpose(purpose);
    suggestion.set_command(command);
  }
  return absl::OkStatus();
}

std::string ColumnOf(const v1::Run& run) {
  if (run.mode() != "ps") return run.mode();
  return run.colocated() ? "PS, colocated" : Plural(run.servers(), "server");
}

// A row for each link. Allreduce comes first, with the best of its algorithms.
std::string EfficiencyTable(const v1::Result& predicted) {
  std::vector<std::vector<std::string>> rows = {{"efficiency"}};
  for (report::Setting& setting : report::SettingsOf(predicted)) {
    std::ranges::sort(setting.runs, {}, [](const v1::Run* run) {
      return std::tuple(run->mode(), run->servers(), run->step_seconds());
    });
    const auto slower =
        std::ranges::unique(setting.runs, {}, [](const v1::Run* run) { return ColumnOf(*run); });
    setting.runs.erase(slower.begin(), slower.end());
    rows.push_back({report::LinkName(setting.runs[0]->link())});
    for (const v1::Run* run : setting.runs) {
      if (rows.size() == 2) rows[0].push_back(ColumnOf(*run));
      rows.back().push_back(report::Percent(run->efficiency()));
    }
  }
  return AlignColumns(rows);
}

std::string FormatFirstAnswer(const v1::Result& result) {
  const v1::Result predicted = report::PredictedPart(result);
  std::string text = Wrap(report::IsReplayedHere(result) ? "Replayed: " : "Measured: ",
                          report::DescribeJobHere(result));
  for (const std::string& sentence : report::DescribeRunsHere(result)) {
    text += Wrap("  ", sentence);
  }
  absl::StrAppend(&text, "\n", Wrap("Predicted: ", report::DescribePredictedCluster(result)),
                  EfficiencyTable(predicted), "\n");
  for (const report::Setting& setting : report::SettingsOf(predicted)) {
    text += Wrap("", report::SummarizeVerdict(setting));
  }
  text += "\nTry next:\n";
  for (const v1::FirstAnswer::Suggestion& suggestion : result.first_answer().try_next()) {
    absl::StrAppend(&text, "- ", suggestion.purpose(), ":\n  ", suggestion.command(), "\n");
  }
  return text;
}

}  // namespace

bool AsksForFirstAnswer(const Request& request) {
  const auto is_about_output = [](std::string_view flag) {
    return std::ranges::count(kOutputFlags, flag) > 0;
  };
  return request.command->command == kCompare && request.job.hostfile().empty() &&
         std::ranges::all_of(request.given_flags, is_about_output);
}

ExitStatus RunFirstAnswer(const Request& request, const System& system) {
  const absl::StatusOr<Request> here =
      ParseOwnCommand(system.has_models ? kTrainingHere : kReplayHere);
  if (!here.ok()) return Complain(here.status(), system.err);
  Request brief = request;
  brief.job = here->job;
  brief.job.set_out(request.job.out());
  brief.job.set_resume(request.job.resume());
  const Epilogue epilogue = {
      .extend = [&](v1::Result& result) { return AddPrediction(system, result); },
      .format = FormatFirstAnswer,
  };
  const ExitStatus status = RunJobCommand(brief, system, epilogue);
  if (request.dry_run && status == kExitDone) {
    Say(absl::StrCat("the verdicts would then come from: gradsync ", kPrediction), system.err);
  }
  return status;
}

}  // namespace gradsync
