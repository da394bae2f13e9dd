#ifndef GRADSYNC_WORKER_CHECKPOINTER_H_
#define GRADSYNC_WORKER_CHECKPOINTER_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/engine.h"
#include "job/job.h"
#include "proto/report.pb.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/trainer.h"

namespace gradsync {

// Does one rank's part in saving and resuming a job. Only rank 0 touches the disk, and only its
// checkpoint flags count. Every rank must make the same calls in the same order.
class Checkpointer {
 public:
  // Warnings go to `result`. The arguments must outlive this.
  Checkpointer(Task task, const Job& job, Trainer& trainer, Engine& store, v1::RankResult& result);

  // Call this before the weights are broadcast. If the job resumes and has a checkpoint, it loads
  // the latest intact one on rank 0.
  absl::Status Load();

  // Call this after the weights are broadcast. It sends every rank the rest of the checkpoint, and
  // returns the losses of the steps that the checkpoint has taken.
  absl::StatusOr<std::vector<double>> Share();

  // The steps between two checkpoints, or 0 if the interval is not given in steps.
  int64_t every_steps() const { return every_steps_; }

  bool writes_here() const { return enabled_ && store_.rank() == 0; }

  // Ranks' clocks differ, so they must agree before they act on this.
  bool IsDueByTheClock() const;

  // Averages the buffers over all ranks, checks that the weights are finite, and writes a
  // checkpoint if the job keeps any. No update may be pending, and `losses` must have one for each
  // step.
  absl::Status Save(const std::vector<double>& losses);

 private:
  // The losses are not copied.
  CheckpointTensors TensorsWith(const std::vector<double>& losses) const;
  absl::StatusOr<CheckpointTensors> InHostMemory(const CheckpointTensors& tensors) const;
  absl::Status LoadStep(int64_t step);
  void Warn(std::string_view code, std::string_view message);

  const Job& job_;
  Trainer& trainer_;
  Engine& store_;
  v1::RankResult& result_;
  CheckpointFolder folder_;
  const bool enabled_;
  int64_t every_steps_ = 0;
  absl::Duration period_ = absl::InfiniteDuration();
  absl::Time saved_at_;
  int64_t saved_steps_ = 0;
  std::vector<double> loaded_losses_;
  std::vector<NamedTensor> loaded_stale_;
  bool saves_stale_ = false;
};

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_CHECKPOINTER_H_
