#ifndef GRADSYNC_CORE_ENGINE_H_
#define GRADSYNC_CORE_ENGINE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/backend.h"
#include "core/boundary_exchange.h"
#include "core/job_link.h"
#include "core/key_group.h"
#include "core/mutex.h"
#include "gradsync/kv_store.h"

namespace gradsync {

// Follows chunks, on any thread. It must not call the store.
class ChunkObserver {
 public:
  virtual ~ChunkObserver() = default;
  virtual void OnChunkMoving(ChunkId id) = 0;
  // `key` is the chunk's most urgent.
  virtual void OnChunkDone(ChunkId id, std::string_view key, int64_t bytes) = 0;
};

// Follows a program that has a step loop of its own. It may call the store.
class StepListener {
 public:
  virtual ~StepListener() = default;
  virtual absl::Status OnStepEnd() = 0;
  // Just before each Leave.
  virtual void OnLeave() = 0;
};

// The one KVStore: keys, tickets and failure, over any backend.
class Engine final : public KVStore,
                     private ParameterServer,
                     private Backend::Listener,
                     private JobLink::Listener {
 public:
  // `choose_gpu` is asked only if a group is in CUDA memory.
  Engine(
      int rank, int workers, std::unique_ptr<Backend> backend, std::shared_ptr<JobLink> job,
      std::function<int()> choose_gpu = [] { return 0; });
  ~Engine() override;

  int rank() const override { return rank_; }
  int workers() const override { return workers_; }
  absl::Status Init(const std::vector<TensorSpec>& specs) override;
  absl::Status Release(std::string_view key) override;
  Ticket Broadcast(std::string_view key, TensorView tensor, int root) override;
  Ticket PushPull(std::string_view key, TensorView tensor, Reduce reduce) override;
  Ticket Barrier() override;
  absl::Status EndStep() override { return steps_ ? steps_->OnStepEnd() : absl::OkStatus(); }
  ParameterServer* parameter_server() override { return optimizer_ ? this : nullptr; }

  // Where there is a parameter_server(): adds `tensor` to a shard's total for the key, and replaces
  // it with the new total. It waits for no other rank.
  Ticket Count(std::string_view key, TensorView tensor);

  // Call these before the first operation.
  void Observe(std::shared_ptr<ChunkObserver> observer) { observer_ = std::move(observer); }
  void Observe(std::unique_ptr<StepListener> steps) { steps_ = std::move(steps); }

  // At most once. The exchange then fails with the job, and its traffic counts as the store's. Its
  // tickets should tell wait_observer().
  void Adopt(std::unique_ptr<BoundaryExchange> boundary);

  // Null until then.
  BoundaryExchange* boundary() const;

  std::shared_ptr<WaitObserver> wait_observer() const { return waits_; }

  // Waits for the operations that are in flight now.
  absl::Status Drain();

  // Fails the job with an error of this rank's.
  void Fail(const absl::Status& status);

  // Blocks until every worker has made this call. Until then this rank counts as having left, so
  // one that still waits for it fails at once. Then all must take part in a last operation.
  absl::Status PrepareToLeave();

  // Leaves the job as the destructor would, and says how the job ended.
  absl::Status Leave();

  // For a key that exists: the payload that has left this process for its whole group, and the
  // name of what carries it.
  int64_t BytesSent(std::string_view key) const;
  std::string_view AlgorithmOf(std::string_view key) const;

  // The name of what carries the largest group that there has been.
  std::string_view MainAlgorithm() const;

  // Null until a group is in CUDA memory.
  std::shared_ptr<const Gpu> gpu() const;

  // Whether NCCL's allreduce carries the tensors in CUDA memory.
  bool UsesNcclAllreduce() const { return backend_->gpu_work() == GpuWork::kOnStream; }

  // Of all finished chunks.
  Traffic traffic() const;

  // Of the tensors given to PushPull so far.
  int64_t summed_bytes() const { return summed_bytes_; }
  // Of the same tensors as they travel, after compression.
  int64_t summed_wire_bytes() const { return summed_wire_bytes_; }

  // How long callers have waited on tickets.
  absl::Duration blocked() const { return waits_->blocked(); }

 private:
  struct KeyPlace {
    uint32_t group;
    int index;
  };

  struct Departure {
    int rank;
    int64_t operations;
  };

  Ticket Assign(std::string_view key, TensorView tensor, Slot slot, int64_t updates) override;
  Ticket Push(std::string_view key, TensorView gradient, double learning_rate) override;
  Ticket Pull(std::string_view key, TensorView tensor, Slot slot) override;
  Ticket Exchange(std::string_view key, TensorView gradient, double learning_rate) override;
  Ticket SubmitGradient(Op op, std::string_view key, TensorView gradient, double learning_rate);

  void OnChunkMoving(ChunkId id) override;
  void OnChunkDone(ChunkId id, Traffic traffic) override;
  void OnBackendError(const absl::Status& status) override;
  void OnJobFailed(const absl::Status& status) override;
  void OnPeerLeft(int rank, int64_t operations) override;
  int64_t CountEvents() const override;
  bool HasBlockedCaller() const override { return waits_->begun() > waits_->ended(); }
  std::vector<KeyStanding> Standings() const override;

  absl::Status OpenGpu();
  absl::Status MarkReady(std::string_view key, Operation& operation) const;
  Ticket Submit(std::string_view key, Operation operation);
  // Fails the job, because the operation's `argument` is none of its enum's values.
  Ticket Refuse(std::string_view key, std::string_view argument);
  void StartOldestBarrier();
  absl::StatusOr<std::vector<Chunk>> Admit(std::string_view key, const Operation& operation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddGroup(const std::vector<TensorSpec>& specs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckNobodyLeftEarly() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Traffic BoundaryTraffic() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const TensorSpec* InFlight() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int rank_;
  const int workers_;
  const std::shared_ptr<JobLink> job_;
  const std::function<int()> choose_gpu_;
  std::unique_ptr<Backend> backend_;
  const std::optional<ServerOptimizer> optimizer_;
  const std::shared_ptr<WaitCounter> waits_;
  std::shared_ptr<ChunkObserver> observer_;
  std::unique_ptr<StepListener> steps_;
  std::atomic<int64_t> summed_bytes_ = 0;
  std::atomic<int64_t> summed_wire_bytes_ = 0;

  // Makes a group's number follow the order of the agreements.
  Mutex init_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::map<uint32_t, KeyGroup> groups_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, KeyPlace> keys_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Gpu> gpu_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<BoundaryExchange> boundary_ ABSL_GUARDED_BY(mutex_);
  std::pair<int64_t, Memory> largest_group_ ABSL_GUARDED_BY(mutex_);  // With its bytes.
  // Barriers share one key, so only the first of these is in flight.
  std::deque<std::shared_ptr<Completion>> barriers_ ABSL_GUARDED_BY(mutex_);
  uint32_t next_group_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t operations_ ABSL_GUARDED_BY(mutex_) = 0;  // That every rank must match.
  int64_t chunks_done_ ABSL_GUARDED_BY(mutex_) = 0;
  Traffic traffic_ ABSL_GUARDED_BY(mutex_);
  std::optional<Departure> earliest_departure_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_ENGINE_H_
