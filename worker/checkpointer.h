#ifndef GRADSYNC_WORKER_CHECKPOINTER_H_
#define GRADSYNC_WORKER_CHECKPOINTER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gradsync/kv_store.h"
#include "proto/job.pb.h"
#include "proto/report.pb.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/workload.h"

namespace gradsync {

// One rank's part in saving and resuming a job. Rank 0 alone touches the disk, and only its flags
// count. Every rank must make the same calls in the same order.
class Checkpointer {
 public:
  // Warnings go to `result`. The arguments must outlive this.
  Checkpointer(const v1::Assignment& assignment, Workload& workload, KVStore& store,
               v1::RankResult& result, BoundaryExchange* exchange);

  // Before the weights are shared: gives rank 0 those of the latest sound checkpoint, if the job
  // resumes and there is one.
  absl::Status Load();

  // After that: gives every rank the rest, and the losses of the steps that it has thereby taken.
  absl::StatusOr<std::vector<double>> Share();

  // The steps from one checkpoint to the next; 0 if they do not go by steps.
  int64_t every_steps() const { return every_steps_; }

  bool writes_here() const { return enabled_ && store_.rank() == 0; }

  // Ranks' clocks differ, so they must agree before they act on this.
  bool IsDueByTheClock() const;

  // With no update pending, and a loss for each step. Makes the buffers the same on all ranks, and
  // fails for weights that are not finite. Then writes a checkpoint, if the job has any.
  absl::Status Save(const std::vector<double>& losses);

 private:
  // The losses are not copied.
  CheckpointTensors TensorsWith(const std::vector<double>& losses) const;
  absl::StatusOr<CheckpointTensors> OnHost(const CheckpointTensors& tensors) const;
  absl::Status LoadStep(int64_t step);
  absl::Status Write(const std::vector<double>& losses, std::vector<NamedTensor> stale);
  void Warn(std::string_view code, std::string_view message);

  const v1::Job& job_;
  Workload& workload_;
  KVStore& store_;
  BoundaryExchange* const exchange_;  // May be null unless the workload has stale values.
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
