#include "cli/out_folder.h"

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compare/journal.h"
#include "compare/report/result_folder.h"
#include "compare/result_file.h"
#include "core/status_macros.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

// Rank 0 has the last word, since it alone reads the tensors.
absl::Status CheckLatestCheckpoint(const v1::Job& job) {
  const CheckpointFolder folder(job);
  for (const int64_t step : folder.Steps()) {
    absl::Status status = folder.Describe(step).status();
    if (!absl::IsDataLoss(status)) return status;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOutputs(const Request& request) {
  const v1::Job& job = request.job;
  if (!job.out().empty() && !job.resume()) {
    std::error_code ignored;
    const bool used =
        fs::exists(JournalPath(job.out()), ignored) || !CheckpointFolder(job).Steps().empty();
    if (used) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--out: ", job.out(),
          " holds another run; name another folder, or continue that run with --resume"));
    }
    RETURN_IF_ERROR(CheckNewResult(job.out()));
  }
  if (job.trace().empty()) return absl::OkStatus();
  for (const fs::path file : ResultFiles(job.out())) {
    if (file.lexically_normal() != fs::path(job.trace()).lexically_normal()) continue;
    return absl::InvalidArgumentError("--trace names the result of --out; name another file");
  }
  return CheckNewFile("--trace", job.trace());
}

absl::StatusOr<std::optional<v1::Result>> TakeUpEarlierRun(const Request& request, Plan& plan) {
  const std::string& folder = request.job.out();
  v1::Result earlier;
  ASSIGN_OR_RETURN(const bool exists, LoadDocument(ResultPath(folder), earlier));
  if (exists && earlier.command() != request.command->name) {
    return absl::InvalidArgumentError(absl::StrCat("--resume: ", folder, " holds a run of ",
                                                   earlier.command(), "; name another folder"));
  }
  if (request.command->command == kCompare) {
    ASSIGN_OR_RETURN(plan.finished, ReadJournal(folder, plan));
    if (plan.finished.launches().empty() && earlier.baseline().status() == "ok") {
      return absl::InvalidArgumentError(absl::StrCat(
          "--resume: ", folder, " holds a result without its launches.json; name another folder"));
    }
    return std::nullopt;
  }
  const v1::Job& job = plan.jobs[0];
  RETURN_IF_ERROR(CheckLatestCheckpoint(job));
  if (earlier.status() != "ok" || earlier.runs().empty()) return std::nullopt;
  const v1::Job& done = earlier.runs(0).config();
  if (done.model() == job.model() && done.steps() == job.steps()) return earlier;
  return std::nullopt;
}

absl::Status KeepFinishedTraining(const std::string& folder) {
  v1::Result earlier;
  RETURN_IF_ERROR(LoadDocument(ResultPath(folder), earlier).status());
  if (earlier.command() != "train" || earlier.status() != "ok" || earlier.runs().empty())
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string json, ToJson(earlier));
  return SaveFile(
      fs::path(folder) / absl::StrCat("result-", earlier.runs(0).config().steps(), "-steps.json"),
      json);
}

}  // namespace gradsync
