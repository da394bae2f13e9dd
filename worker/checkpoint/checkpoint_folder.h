#ifndef GRADSYNC_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_
#define GRADSYNC_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "data/named_tensor.h"
#include "job/job.h"
#include "proto/checkpoint.pb.h"

namespace gradsync {

// What a checkpoint's files of tensors hold.
struct CheckpointTensors {
  std::vector<NamedTensor> model;     // The state_dict of the same model in PyTorch.
  std::vector<NamedTensor> training;  // Everything else that a job needs to resume.
  // Only in a pipelined run: each rank's stale values, and the digest of their partition.
  std::vector<NamedTensor> stale;
  std::string partition;
};

// The checkpoints of a resolved job, under its --out. Each is a folder, which appears atomically.
// docs/training.md has the format.
class CheckpointFolder {
 public:
  static constexpr int kKept = 3;

  // `inputs` identify the job's data. Checkpoints store them, and a checkpoint with other inputs is
  // refused.
  explicit CheckpointFolder(Job job, v1::Inputs inputs = {})
      : job_(std::move(job)),
        inputs_(std::move(inputs)),
        folder_(std::filesystem::path(job_.output.out) / "checkpoints") {}

  // The steps that have a checkpoint, the latest first.
  std::vector<int64_t> Steps() const;

  std::filesystem::path PathOf(int64_t step) const;
  std::filesystem::path WeightsOf(int64_t step) const;

  // Creates the folder, and keeps other jobs out of it for as long as this object lives.
  absl::Status Claim();

  // Whether some object, in any process, has claimed the folder. Creates nothing.
  bool IsClaimed() const;

  // Writes a checkpoint, and then removes all but the last kKept. A failure leaves the earlier
  // checkpoints as they were.
  absl::Status Save(int64_t step, const CheckpointTensors& tensors) const;

  // The next four return DataLoss for a damaged checkpoint, and InvalidArgument for an intact one
  // that this job cannot resume from. Both errors name the checkpoint.

  // Reads and checks the checkpoint's description, but no tensors.
  absl::StatusOr<v1::Checkpoint> Describe(int64_t step) const;

  // The part of Describe that compares a description with this job.
  absl::Status CheckResumable(const v1::Checkpoint& saved) const;

  // Compares each file of tensors with its checksum.
  absl::Status VerifyTensors(int64_t step) const;

  // Changes no tensor unless all checksums match. Reads stale values only if `tensors` has any.
  absl::Status Load(int64_t step, const CheckpointTensors& tensors) const;

  // The error of a job that has found only damaged checkpoints.
  absl::Status AllDamaged() const;

 private:
  absl::Status Write(int64_t step, const CheckpointTensors& tensors,
                     const std::filesystem::path& draft) const;
  absl::Status Verify(int64_t step, const char* file) const;
  absl::Status NameCheckpointIn(int64_t step, const absl::Status& fault) const;

  const Job job_;
  const v1::Inputs inputs_;
  const std::filesystem::path folder_;
  std::shared_ptr<std::FILE> lock_;
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_
