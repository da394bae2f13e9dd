#include "cli/earlier_run.h"

#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compare/journal.h"
#include "compare/result_file.h"
#include "compare/run_inputs.h"
#include "job/same_run.h"
#include "job/stored_job.h"
#include "job/workload.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace gradsync {
namespace {

bool IsFinishedTraining(const v1::Result& result) {
  return result.command() == "train" && result.status() == "ok" && !result.runs().empty();
}

// Returns the step that rank 0 will resume from, or 0 if no checkpoint can be seen from here.
absl::StatusOr<int64_t> CheckCheckpoints(const Job& job) {
  if (CheckpointFolder(job).Steps().empty()) return 0;
  ASSIGN_OR_RETURN(const v1::Inputs inputs, InputsOf(job));
  const CheckpointFolder folder(job, inputs);
  for (const int64_t step : folder.Steps()) {
    absl::StatusOr<v1::Checkpoint> saved = folder.Describe(step);
    const absl::Status status = saved.ok() ? folder.VerifyTensors(step) : saved.status();
    if (absl::IsDataLoss(status)) continue;
    RETURN_IF_ERROR(status);
    // If a checkpoint has no fingerprint, the data at its stored path is the best evidence.
    ASSIGN_OR_RETURN(const Job earlier, FromProto(saved->job()));
    if (saved->inputs().data().empty() && InputOf(earlier.workload) != InputOf(job.workload)) {
      *saved->mutable_inputs() =
          InputsOf({.workload = earlier.workload, .seed = earlier.seed}).value_or(v1::Inputs());
      RETURN_IF_ERROR(folder.CheckResumable(*saved));
    }
    return step;
  }
  return folder.AllDamaged();
}

absl::StatusOr<std::optional<FinishedTraining>> ResumeTraining(const Job& job, v1::Result earlier,
                                                               std::ostream& err) {
  ASSIGN_OR_RETURN(const int64_t step, CheckCheckpoints(job));
  if (!IsFinishedTraining(earlier)) return std::nullopt;
  if (step == 0 && HostfileOf(job.placement).empty()) {
    PrintMessage(err, "the run under ", job.output.out,
                 " has no checkpoint left, so training starts from its first step");
  }
  // If the final checkpoint is damaged or gone, the steps since the one before are taken again.
  if (JobOf(earlier.runs(0)).steps != job.steps || (step != 0 && step != job.steps))
    return std::nullopt;
  return FinishedTraining{std::move(earlier), /*has_final_checkpoint=*/step != 0};
}

absl::Status ResumeComparison(const Job& job, const v1::Result& earlier, const System& system,
                              Plan& plan) {
  ASSIGN_OR_RETURN(const v1::Inputs inputs, InputsOf(plan.jobs[0]));
  const v1::Machine machine = IdentifyThisMachine(system.environment);
  ASSIGN_OR_RETURN(plan.finished, OpenJournal(job.output.out, plan, inputs, machine));
  if (plan.finished.launches().empty()) {
    if (earlier.baseline().status() != "ok") return absl::OkStatus();
    return InvalidArgument("--resume: ", job.output.out,
                           " holds a result without its launches.json; name another folder");
  }
  // A journal need not name its machine, but a result always does.
  if (!earlier.has_environment()) return absl::OkStatus();
  return CheckNoDifference(ResultPath(job.output.out),
                           DifferentMachine(ProcessorOf(earlier.environment()), machine));
}

}  // namespace

absl::StatusOr<std::optional<FinishedTraining>> ResumeEarlierRun(const Request& request,
                                                                 const System& system, Plan& plan) {
  const Job& job = request.sweep.base;
  v1::Result earlier;
  ASSIGN_OR_RETURN(const bool exists, LoadDocument(ResultPath(job.output.out), earlier));
  if (exists && earlier.command() != request.command->name) {
    return InvalidArgument("--resume: ", job.output.out, " holds a run of ", earlier.command(),
                           "; name another folder");
  }
  if (request.command->command == kCompare) {
    RETURN_IF_ERROR(ResumeComparison(job, earlier, system, plan));
  } else if (job.output.resume) {
    return ResumeTraining(plan.jobs[0], std::move(earlier), system.err);
  }
  return std::nullopt;
}

std::string ExplainFinished(const FinishedTraining& finished, const Job& job) {
  const std::vector<std::string> differences =
      DifferentSettings(JobOf(finished.result.runs(0)), job, Reuse::kTimings);
  return absl::StrCat("the run under ", job.output.out, " has finished",
                      differences.empty() ? "" : ", and its figures come from a run with ",
                      JoinDifferences(differences), "; give more --steps to go on");
}

absl::Status KeepFinishedTraining(const std::string& folder) {
  v1::Result earlier;
  RETURN_IF_ERROR(LoadDocument(ResultPath(folder), earlier).status());
  if (!IsFinishedTraining(earlier)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string json, ToJson(earlier));
  const std::string stem =
      std::filesystem::path(folder) /
      absl::StrCat("result-", JobOf(earlier.runs(0)).steps.value_or(0), "-steps");
  // A run finishes twice at one step if its final checkpoint was lost in between.
  for (int number = 1;; ++number) {
    const std::string path =
        number == 1 ? stem + ".json" : absl::StrCat(stem, "-", number, ".json");
    v1::Result kept;
    const absl::StatusOr<bool> exists = LoadDocument(path, kept);
    if (!exists.ok()) continue;
    if (!*exists) return SaveFile(path, json);
    if (ToJson(kept).value_or("") == json) return absl::OkStatus();
  }
}

}  // namespace gradsync
