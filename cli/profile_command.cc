#include "cli/profile_command.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/job_command.h"
#include "cli/out_folder.h"
#include "cli/progress.h"
#include "cli/text.h"
#include "compare/plan.h"
#include "compare/recorded_profile.h"
#include "compare/result_file.h"
#include "compare/units.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/profile.h"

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

}  // namespace

absl::StatusOr<v1::Profile> RecordProfile(const Request& request, const System& system) {
  if (system.placement.has_value()) {
    return absl::InvalidArgumentError(
        "profile records one worker; run it without mpirun, srun or RANK");
  }
  v1::Job job = request.job;
  job.set_workers(1);
  ASSIGN_OR_RETURN(const int64_t samples, RunsProgram(job) ? 0 : CountModelSamples(job, system));
  ASSIGN_OR_RETURN(const auto launcher, system.make_launcher(job));
  const Resources resources = {.training_samples = samples,
                               .gpu_capacity = GpuCapacityFor(request, *launcher)};
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(request.command->task, job, resources));
  v1::Assignment assignment;
  assignment.set_task(plan.task);
  *assignment.mutable_job() = plan.jobs[0];
  ProgressPrinter progress(system.err, ProgressColumns(job, system));
  progress.Begin(RunsProgram(job) ? "profile" : job.model(), /*launch=*/0, /*launches=*/1, Now());
  const absl::StatusOr<Outcome> outcome = launcher->Run(assignment, [&](const v1::Report& news) {
    if (news.has_progress()) progress.Update(news.progress(), Now());
  });
  progress.Clear();
  RETURN_IF_ERROR(outcome.status());
  return RecordedProfile(plan.jobs[0], outcome->ranks[0], system.environment);
}

absl::Status RunProfileCommand(const Request& request, const System& system) {
  ASSIGN_OR_RETURN(const auto folder, OutFolder::Claim(request));
  const std::string path = ProfilePath(request.job.out());
  RETURN_IF_ERROR(CheckNewFile("--out", path));
  ASSIGN_OR_RETURN(const v1::Profile profile, RecordProfile(request, system));
  ASSIGN_OR_RETURN(const std::string json, ToJson(profile));
  system.out << (request.json ? json : FormatProfile(profile)) << std::flush;
  RETURN_IF_ERROR(SaveFile(path, json));
  system.err << "gradsync: wrote " << path << "\n";
  return absl::OkStatus();
}

}  // namespace gradsync
