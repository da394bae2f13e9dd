// `profile`, which records a model's timeline, and `predict`, which simulates one on a cluster.

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "base/stop_signals.h"
#include "base/text_layout.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/out_folder.h"
#include "cli/prepare.h"
#include "cli/progress.h"
#include "compare/recorded_profile.h"
#include "compare/result_file.h"
#include "job/job.h"
#include "job/profile.h"
#include "job/workload.h"
#include "predict/predict_request.h"
#include "report/result_folder.h"

namespace gradsync {
namespace {

std::string FormatProfile(const v1::Profile& profile) {
  std::vector<std::vector<std::string>> rows = {
      {"layer", "forward", "backward", "update", "gradient"}};
  for (const v1::Profile::Layer& layer : profile.layers()) {
    rows.push_back({layer.name(), FormatSeconds(layer.forward_ms() / 1e3),
                    FormatSeconds(layer.backward_ms() / 1e3),
                    FormatSeconds(layer.update_ms() / 1e3),
                    FormatBytes(GradientBytesOf(profile, layer, Compression::kNone))});
  }
  const std::string batch =
      profile.has_batch_size() ? absl::StrCat(" at batch ", profile.batch_size()) : "";
  return absl::StrCat(
      Wrap("", absl::StrCat(profile.model(), batch, " takes ",
                            FormatSeconds(ComputeSeconds(profile)), " a step. ", profile.note())),
      "\n", AlignColumns(rows));
}

// Trains one worker for a few steps, and returns its timeline.
absl::StatusOr<v1::Profile> RecordProfile(const Request& request, const System& system) {
  if (system.own_rank.has_value()) {
    return InvalidArgument("profile records one worker; run it without mpirun, srun or RANK");
  }
  Request alone = request;
  alone.sweep.workers = {1};
  ASSIGN_OR_RETURN(const PreparedPlan prepared, PreparePlan(alone, system));
  const Job& job = prepared.plan.jobs[0];
  const std::string_view model = ModelNameOf(job.workload);
  ProgressPrinter progress(system.err, ProgressColumns(job, system));
  progress.Begin(model.empty() ? "profile" : model, /*launch=*/0, /*launches=*/1, Now());
  const absl::StatusOr<Outcome> outcome =
      prepared.launcher->Run({prepared.plan.task, job}, [&](const v1::Report& report) {
        if (report.has_progress()) progress.Update(report.progress(), Now());
      });
  progress.Clear();
  RETURN_IF_ERROR(outcome.status());
  return RecordedProfile(job, outcome->ranks[0], system.environment);
}

}  // namespace

absl::StatusOr<ExitStatus> RunProfileCommand(const Request& request, const System& system) {
  ASSIGN_OR_RETURN(const auto folder, OutFolder::Claim(request));
  const std::string path = ProfilePath(request.sweep.base.output.out);
  RETURN_IF_ERROR(CheckNewFile("--out", path));
  ASSIGN_OR_RETURN(const v1::Profile profile, RecordProfile(request, system));
  ASSIGN_OR_RETURN(const std::string json, ToJson(profile));
  // The profile is saved even if it cannot be printed.
  const absl::Status printed =
      PrintOutput(request.json ? json : FormatProfile(profile), system.out);
  RETURN_IF_ERROR(SaveFile(path, json));
  PrintMessage(system.err, "wrote ", path);
  RETURN_IF_ERROR(printed);
  return kExitDone;
}

absl::StatusOr<ExitStatus> RunPredictCommand(const Request& request, const System& system) {
  ASSIGN_OR_RETURN(const auto folder, OutFolder::Claim(request));
  const std::string& out = request.sweep.base.output.out;
  if (!out.empty()) RETURN_IF_ERROR(CheckNewResult(out));
  const auto record_profile = [&](const Request& recording) {
    absl::StatusOr<v1::Profile> profile = RecordProfile(recording, system);
    // The recording's launcher caught stop signals, but a simulation has nothing to clean up.
    DieOfStopSignals();
    return profile;
  };
  ASSIGN_OR_RETURN(const v1::Result result,
                   predict::MakePrediction(request, system.environment, record_profile));
  RETURN_IF_ERROR(PrintAndSaveResult(result, request, system));
  return request.dry_run || result.status() == "ok" ? kExitDone : kExitFailed;
}

}  // namespace gradsync
