#ifndef GRADSYNC_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_
#define GRADSYNC_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/checkpoint.pb.h"
#include "proto/job.pb.h"
#include "worker/workload.h"

namespace gradsync {

// What a checkpoint's files of tensors hold.
struct CheckpointTensors {
  std::vector<NamedTensor> model;     // What PyTorch's model has.
  std::vector<NamedTensor> training;  // The rest of what a job needs to go on.
  // Only in a pipelined run: each rank's stale values, and the digest of their partition.
  std::vector<NamedTensor> stale;
  std::string partition;
};

// The checkpoints of a resolved job, under its `out`. Each is a folder, which appears whole or not
// at all. docs/checkpoints.md has the format.
class CheckpointFolder {
 public:
  static constexpr int kKept = 3;

  // `inputs` are the job's. Checkpoints store them, and those of other inputs are refused.
  explicit CheckpointFolder(v1::Job job, v1::Inputs inputs = {})
      : job_(std::move(job)),
        inputs_(std::move(inputs)),
        folder_(std::filesystem::path(job_.out()) / "checkpoints") {}

  // The latest first.
  std::vector<int64_t> Steps() const;

  std::filesystem::path PathOf(int64_t step) const;
  std::filesystem::path WeightsOf(int64_t step) const;

  // Creates the folder, and keeps other jobs out of it for as long as this object lives.
  absl::Status Claim();

  // Whether some object, in any process, has claimed the folder. Creates nothing.
  bool IsClaimed() const;

  // Then removes all but the last few. A failure leaves the earlier ones as they were.
  absl::Status Save(int64_t step, const CheckpointTensors& tensors) const;

  // These four give DataLoss for a checkpoint that is damaged, and InvalidArgument for a sound one
  // from which this job cannot go on. Both name it.

  // Reads no tensors.
  absl::StatusOr<v1::Checkpoint> Describe(int64_t step) const;

  // The part of Describe that compares a description with this job.
  absl::Status CheckResumable(const v1::Checkpoint& saved) const;

  // Compares each file of tensors with its checksum.
  absl::Status VerifyTensors(int64_t step) const;

  // Changes no tensor unless all checksums hold. It reads stale values only if there are tensors
  // for them.
  absl::Status Load(int64_t step, const CheckpointTensors& tensors) const;

  // The error of a job that has found only damaged checkpoints.
  absl::Status AllDamaged() const;

 private:
  absl::Status Write(int64_t step, const CheckpointTensors& tensors,
                     const std::filesystem::path& draft) const;
  absl::Status Verify(int64_t step, const char* file) const;
  absl::Status About(int64_t step, const absl::Status& fault) const;

  const v1::Job job_;
  const v1::Inputs inputs_;
  const std::filesystem::path folder_;
  std::shared_ptr<std::FILE> lock_;
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_CHECKPOINT_CHECKPOINT_FOLDER_H_
