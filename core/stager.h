#ifndef GRADSYNC_CORE_STAGER_H_
#define GRADSYNC_CORE_STAGER_H_

#include <memory>
#include <string_view>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "core/backend.h"
#include "core/buffer_pool.h"
#include "core/gpu/copier.h"
#include "core/gpu/watcher.h"
#include "core/mutex.h"
#include "core/scheduler.h"

namespace gradsync {

// Lets any backend carry chunks that come as parts: fused, converted or in a GPU's memory. It packs
// each into a buffer in the host's memory, and unpacks the result.
//
// It packs only a window ahead of the backend, the most urgent chunk first. So copies overlap the
// network, and the buffers are few. A GPU's chunk counts only once it has been computed: the CPU
// runs far ahead, and an urgent chunk that does not exist yet would hold up those that do. A chunk
// that is to go as it was submitted is the exception, where the backend can queue it on a stream.
class Stager final : public Backend, private Backend::Listener {
 public:
  Stager(int rank, int workers, std::unique_ptr<Backend> inner);
  ~Stager() override;

  ChunkPolicy policy(Memory memory) const override { return inner_->policy(memory); }
  GpuWork gpu_work() const override { return inner_->gpu_work(); }
  std::string_view AlgorithmFor(int64_t group_bytes, Memory memory) const override {
    return inner_->AlgorithmFor(group_bytes, memory);
  }
  std::optional<ServerOptimizer> server_optimizer() const override {
    return inner_->server_optimizer();
  }
  std::shared_ptr<WaitObserver> wait_observer() const override { return inner_->wait_observer(); }

  void Attach(Backend::Listener& listener) override;
  absl::Status PrepareFor(const std::shared_ptr<const Gpu>& gpu) override;
  void Start(std::vector<Chunk> chunks) override;
  void Abort() override;

 private:
  void OnChunkMoving(ChunkId id) override { listener_->OnChunkMoving(id); }
  void OnChunkDone(ChunkId id, Traffic traffic) override;
  void OnBackendError(const absl::Status& status) override { listener_->OnBackendError(status); }

  void Enqueue(std::vector<Chunk> chunks);
  void Pump() ABSL_LOCKS_EXCLUDED(mutex_);
  void Pack(Chunk& chunk);
  void Finish(ChunkId id, Traffic traffic);
  // Reports the GPU's error instead, if there is one.
  void When(absl::StatusOr<std::vector<Gpu::Event>> events, absl::AnyInvocable<void()> then);

  const int rank_;
  const int workers_;
  Backend::Listener* listener_ = nullptr;
  BufferPool pool_;

  Mutex mutex_;
  CondVar pumped_;
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  // A chunk belongs to the one thread that is moving it on, which needs no lock for it.
  absl::node_hash_map<ChunkId, Chunk> chunks_ ABSL_GUARDED_BY(mutex_);
  bool pumping_ ABSL_GUARDED_BY(mutex_) = false;
  bool aborted_ ABSL_GUARDED_BY(mutex_) = false;

  // Set before the first chunk of a GPU. They end before the memory that they may be using.
  std::shared_ptr<const Gpu> gpu_;
  std::unique_ptr<GpuCopier> copier_;
  std::unique_ptr<GpuWatcher> watcher_;
  std::unique_ptr<Backend> inner_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_STAGER_H_
