#include "worker/checkpoint/checkpoint_folder.h"

#include <fcntl.h>
#include <google/protobuf/json/json.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/file_lock.h"
#include "base/status_macros.h"
#include "base/text_file.h"
#include "data/checksummed_file.h"
#include "data/safetensors.h"
#include "job/same_run.h"
#include "job/stored_job.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr std::string_view kPrefix = "step-";
constexpr char kDescription[] = "checkpoint.json";
constexpr char kModel[] = "model.safetensors";
constexpr char kTraining[] = "training.safetensors";
constexpr char kStale[] = "stale.safetensors";
constexpr char kChecksums[] = "checksums.xxh128";
constexpr char kLock[] = ".lock";
// Where a checkpoint is while it is written, and while it is removed.
constexpr char kDraft[] = "unfinished";

std::string ChecksumLine(std::string_view checksum, std::string_view file) {
  return absl::StrCat(checksum, "  ", file, "\n");
}

absl::Status WriteStatus(const std::error_code& error, const fs::path& path) {
  return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot write ", path.string()));
}

// Makes the folder's entries survive a power cut, if the file system can.
void SyncFolder(const fs::path& folder) {
  const int fd = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return;
  fsync(fd);
  close(fd);
}

using TensorFile = std::pair<const char*, std::span<const NamedTensor>>;

std::vector<TensorFile> FilesOf(const CheckpointTensors& tensors) {
  std::vector<TensorFile> files = {{kModel, tensors.model}, {kTraining, tensors.training}};
  if (!tensors.stale.empty()) files.emplace_back(kStale, tensors.stale);
  return files;
}

}  // namespace

std::vector<int64_t> CheckpointFolder::Steps() const {
  std::vector<int64_t> steps;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (int64_t step = 0; name.starts_with(kPrefix) &&
                          absl::SimpleAtoi(name.substr(kPrefix.size()), &step) && step > 0 &&
                          PathOf(step).filename() == name) {
      steps.push_back(step);
    }
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

fs::path CheckpointFolder::PathOf(int64_t step) const {
  return folder_ / absl::StrFormat("%s%010d", kPrefix, step);
}

fs::path CheckpointFolder::WeightsOf(int64_t step) const { return PathOf(step) / kModel; }

absl::Status CheckpointFolder::Claim() {
  const auto lock = LockFile(folder_ / kLock);
  if (absl::IsAlreadyExists(lock.status())) {
    return InvalidArgument("another job is using ", folder_.string());
  }
  lock_ = lock.value_or(nullptr);
  // Some cluster file systems have no locks at all.
  if (lock.ok() || absl::IsUnimplemented(lock.status())) return absl::OkStatus();
  return InvalidArgument(lock.status().message(),
                         "; --out must name a folder that rank 0 can write");
}

bool CheckpointFolder::IsClaimed() const {
  std::error_code ignored;
  return fs::exists(folder_ / kLock, ignored) &&
         absl::IsAlreadyExists(LockFile(folder_ / kLock).status());
}

absl::Status CheckpointFolder::Save(int64_t step, const CheckpointTensors& tensors) const {
  const fs::path draft = folder_ / kDraft;
  std::error_code ignored;
  fs::remove_all(draft, ignored);
  absl::Status status = Write(step, tensors, draft);
  if (status.ok()) {
    // A job reaches a step again only if that step's checkpoint was damaged.
    fs::remove_all(PathOf(step), ignored);
    std::error_code error;
    fs::rename(draft, PathOf(step), error);
    status = WriteStatus(error, PathOf(step));
    SyncFolder(folder_);
  }
  fs::remove_all(draft, ignored);
  RETURN_IF_ERROR(status);
  // Checkpoints of later steps are damaged too, and must not count among those that are kept.
  for (int kept = 0; const int64_t other : Steps()) {
    if (other > step || ++kept <= kKept) continue;
    fs::rename(PathOf(other), draft, ignored);
    fs::remove_all(draft, ignored);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Checkpoint> CheckpointFolder::Describe(int64_t step) const {
  RETURN_IF_ERROR(Verify(step, kDescription));
  v1::Checkpoint saved;
  const absl::Status parsed = google::protobuf::json::JsonStringToMessage(
      ReadTextFile(PathOf(step) / kDescription).value_or(""), &saved,
      {.ignore_unknown_fields = true});
  if (!parsed.ok() || saved.step() != step) {
    return NameCheckpointIn(
        step, absl::DataLossError(absl::StrCat(kDescription, " does not describe this step")));
  }
  RETURN_IF_ERROR(CheckResumable(saved));
  return saved;
}

absl::Status CheckpointFolder::CheckResumable(const v1::Checkpoint& saved) const {
  if (saved.format() == kFormat)
    return NameCheckpointIn(saved.step(), CheckSameTraining(saved, job_, inputs_));
  return NameCheckpointIn(
      saved.step(), absl::FailedPreconditionError(absl::StrCat(
                        "its format is ", saved.format(), ", but this gradsync reads ", kFormat)));
}

absl::Status CheckpointFolder::VerifyTensors(int64_t step) const {
  RETURN_IF_ERROR(Verify(step, kModel));
  RETURN_IF_ERROR(Verify(step, kTraining));
  const bool has_stale =
      absl::StrContains(ReadTextFile(PathOf(step) / kChecksums).value_or(""), kStale);
  return has_stale ? Verify(step, kStale) : absl::OkStatus();
}

absl::Status CheckpointFolder::AllDamaged() const {
  return InvalidArgument("every checkpoint under ", folder_.string(),
                         " is damaged; remove them to start afresh");
}

absl::Status CheckpointFolder::Load(int64_t step, const CheckpointTensors& tensors) const {
  for (const auto& [name, wanted] : FilesOf(tensors)) RETURN_IF_ERROR(Verify(step, name));
  for (const auto& [name, wanted] : FilesOf(tensors)) {
    std::ifstream file(PathOf(step) / name, std::ios::binary);
    RETURN_IF_ERROR(NameCheckpointIn(step, ReadSafetensors(file, wanted)));
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Write(int64_t step, const CheckpointTensors& tensors,
                                     const fs::path& draft) const {
  std::error_code error;
  fs::create_directories(draft, error);
  RETURN_IF_ERROR(WriteStatus(error, draft));
  v1::Checkpoint description;
  description.set_format(kFormat);
  description.set_step(step);
  *description.mutable_job() = ToProto(job_);
  *description.mutable_inputs() = inputs_;
  description.set_partition(tensors.partition);
  std::string json;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(description, &json,
                                                              {.add_whitespace = true,
                                                               .preserve_proto_field_names = true,
                                                               .unquote_int64_if_possible = true}));
  std::string checksums;
  const auto write = [&](const char* name, absl::FunctionRef<void(ByteSink)> fill) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string checksum, WriteChecksummed(draft / name, fill));
    checksums += ChecksumLine(checksum, name);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(write(kDescription, [&](ByteSink sink) { sink(json); }));
  for (const auto& [name, held] : FilesOf(tensors))
    RETURN_IF_ERROR(write(name, std::bind_front(WriteSafetensors, held)));
  RETURN_IF_ERROR(write(kChecksums, [&](ByteSink sink) { sink(checksums); }));
  SyncFolder(draft);
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Verify(int64_t step, const char* file) const {
  absl::StatusOr<std::string> checksum = ChecksumOfFile(PathOf(step) / kChecksums);
  if (checksum.ok()) checksum = ChecksumOfFile(PathOf(step) / file);
  if (absl::IsNotFound(checksum.status()))
    return NameCheckpointIn(step, absl::DataLossError(checksum.status().message()));
  // A file that cannot be read just now may still be intact.
  RETURN_IF_ERROR(NameCheckpointIn(step, checksum.status()));
  const std::string listed = ReadTextFile(PathOf(step) / kChecksums).value_or("");
  if (absl::StrContains(listed, ChecksumLine(*checksum, file))) return absl::OkStatus();
  return NameCheckpointIn(step,
                          absl::DataLossError(absl::StrCat(file, " does not match its checksum")));
}

absl::Status CheckpointFolder::NameCheckpointIn(int64_t step, const absl::Status& fault) const {
  if (fault.ok()) return fault;
  const std::string path = PathOf(step);
  if (absl::IsDataLoss(fault))
    return absl::DataLossError(absl::StrCat("checkpoint ", path, " is damaged: ", fault.message()));
  return InvalidArgument("cannot resume from ", path, ": ", fault.message());
}

}  // namespace gradsync
