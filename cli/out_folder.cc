#include "cli/out_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/file_lock.h"
#include "base/status_macros.h"
#include "cli/system.h"
#include "cluster/lab_network.h"
#include "compare/journal.h"
#include "compare/result_file.h"
#include "job/job.h"
#include "job/workload.h"
#include "report/result_folder.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

constexpr char kLockFile[] = ".gradsync.lock";

absl::Status InUse(const fs::path& folder) {
  return InvalidArgument("--out: another job is using ", folder.string(),
                         "; wait for it, or name another folder");
}

bool IsFileAt(std::FILE* file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(fileno(file), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

bool IsBelow(const fs::path& path, const fs::path& folder) {
  std::error_code ignored;
  const fs::path outer = fs::weakly_canonical(folder, ignored);
  const fs::path inner = fs::weakly_canonical(path, ignored);
  return !outer.empty() && std::ranges::mismatch(outer, inner).in1 == outer.end();
}

}  // namespace

absl::StatusOr<std::unique_ptr<OutFolder>> OutFolder::Claim(const Request& request) {
  const Job& job = request.sweep.base;
  const std::string& out = job.output.out;
  const bool keeps_weights =
      TrainsWeights(request) && TrainingOf(job.workload)->data != kSyntheticData;
  if (request.dry_run || (out.empty() && !keeps_weights)) return nullptr;
  std::unique_ptr<OutFolder> folder(new OutFolder());
  RETURN_IF_ERROR(out.empty() ? folder->CreateNew() : folder->Adopt(out));
  RETURN_IF_ERROR(folder->Lock());
  // A rank 0 can outlive the launcher that held the folder's lock.
  if (!out.empty() && CheckpointFolder(job).IsClaimed()) return InUse(out);
  return folder;
}

OutFolder::~OutFolder() {
  std::error_code ignored;
  if (owns_lock_file_) fs::remove(path_ / kLockFile, ignored);
  lock_.reset();
  for (const fs::path& folder : created_) fs::remove(folder, ignored);
}

absl::Status OutFolder::CreateNew() {
  const std::string name =
      absl::FormatTime("gradsync-run-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
  std::error_code error;
  const fs::path here = fs::current_path(error);
  for (int number = 1; !error; ++number) {
    path_ = here / (number == 1 ? name : absl::StrCat(name, "-", number));
    if (!fs::create_directory(path_, error)) continue;
    created_ = {path_};
    return absl::OkStatus();
  }
  return InvalidArgument("cannot keep the weights in the current folder", here.empty() ? "" : ", ",
                         here.string(), ": ", error.message(), "; name another with --out");
}

absl::Status OutFolder::Adopt(const fs::path& path) {
  path_ = path;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return absl::OkStatus();
  // Another job may be creating the folder just now, which the lock will settle.
  if (absl::Status status = CheckNewFile("--out", path / "");
      !status.ok() && !fs::is_directory(path, ignored)) {
    return status;
  }
  // A dangling symbolic link is the user's, so it does not count as a folder that we created.
  for (fs::path missing = path;
       missing.has_relative_path() && !fs::exists(fs::symlink_status(missing, ignored));
       missing = missing.parent_path()) {
    created_.push_back(missing);
  }
  return absl::OkStatus();
}

absl::Status OutFolder::Lock() {
  const fs::path file = path_ / kLockFile;
  // The last owner removes the file, and a lock on a file that is gone keeps nobody out.
  do {
    const absl::StatusOr<std::shared_ptr<std::FILE>> lock = LockFile(file);
    if (absl::IsAlreadyExists(lock.status())) return InUse(path_);
    // Some cluster file systems have no locks at all.
    if (!lock.ok() && !absl::IsUnimplemented(lock.status()))
      return UsageError("--out", lock.status());
    lock_ = lock.value_or(nullptr);
  } while (lock_ != nullptr && !IsFileAt(lock_.get(), file));
  owns_lock_file_ = true;
  return absl::OkStatus();
}

absl::Status CheckOutputs(const Request& request) {
  const Job& job = request.sweep.base;
  const std::string& out = job.output.out;
  if (TrainsWeights(request) && InLab(job.placement) && !out.empty() && IsBelow(out, kLabScratch)) {
    return InvalidArgument("the lab has a ", kLabScratch, " of its own, so weights under ", out,
                           " would be lost; name another folder with --out");
  }
  if (!out.empty() && !job.output.resume) {
    std::error_code ignored;
    const bool used =
        fs::exists(JournalPath(out), ignored) || !CheckpointFolder(job).Steps().empty();
    if (used) {
      return InvalidArgument(
          "--out: ", out,
          " holds another run; name another folder, or continue that run with --resume");
    }
    RETURN_IF_ERROR(CheckNewResult(out));
  }
  if (job.output.trace.empty()) return absl::OkStatus();
  for (const fs::path file : ResultFiles(out)) {
    if (file.lexically_normal() != fs::path(job.output.trace).lexically_normal()) continue;
    return InvalidArgument("--trace names the result of --out; name another file");
  }
  return CheckNewFile("--trace", job.output.trace);
}

bool TrainsWeights(const Request& request) {
  return request.command->command == kTrain && TraitsOf(request.sweep.base.workload).has_weights;
}

}  // namespace gradsync
