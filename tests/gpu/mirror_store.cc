#include "tests/gpu/mirror_store.h"

#include <algorithm>
#include <string_view>

#include "base/mutex.h"
#include "core/completion.h"
#include "core/data_type.h"
#include "core/gpu/watcher.h"
#include "tests/gpu/test_gpu.h"

namespace gradsync {
namespace {

// A tensor is still on its way up when it is submitted, and comes down on another stream as soon as
// its ticket ends. Only the store orders the two.
class MirrorStore final : public KVStore {
 public:
  explicit MirrorStore(std::unique_ptr<KVStore> inner) : inner_(std::move(inner)) {}

  ~MirrorStore() override {
    inner_.reset();
    MutexLock lock(mutex_);
    while (in_flight_ > 0) landed_.Wait(mutex_);
  }

  int rank() const override { return inner_->rank(); }
  int workers() const override { return inner_->workers(); }
  absl::Status Release(std::string_view key) override { return inner_->Release(key); }
  Ticket Barrier() override { return inner_->Barrier(); }

  absl::Status Init(const std::vector<TensorSpec>& specs) override {
    std::vector<TensorSpec> on_gpu = specs;
    for (TensorSpec& spec : on_gpu) spec.memory = Memory::kCuda;
    absl::Status status = inner_->Init(on_gpu);
    // Otherwise a rank that goes on to fail the job would fail the Init of one that is still
    // connecting.
    if (status.ok()) Barrier().Wait().IgnoreError();
    return status;
  }

  Ticket Broadcast(std::string_view key, TensorView tensor, int root) override {
    return Mirror(tensor,
                  [&](const TensorView& copy) { return inner_->Broadcast(key, copy, root); });
  }

  Ticket PushPull(std::string_view key, TensorView tensor, Reduce reduce) override {
    return Mirror(tensor,
                  [&](const TensorView& copy) { return inner_->PushPull(key, copy, reduce); });
  }

 private:
  Ticket Mirror(const TensorView& tensor, absl::FunctionRef<Ticket(const TensorView&)> submit) {
    const int64_t bytes = tensor.elements * SizeOf(tensor.type);
    if (bytes == 0) return submit({.type = tensor.type, .memory = Memory::kCuda});
    const Buffer pinned = Must(gpu_.AllocatePinned(bytes));
    const Buffer copy = Must(gpu_.Allocate(bytes));
    std::copy_n(static_cast<const std::byte*>(tensor.data), bytes, pinned.data.data());
    Must(gpu_.CopyToGpu(up_.get(), pinned.data, copy.data.data()));
    {
      MutexLock lock(mutex_);
      ++in_flight_;
    }
    const auto completion = std::make_shared<Completion>(nullptr);
    const Ticket ticket = submit({copy.data.data(), tensor.elements, tensor.type, copy.keep_alive,
                                  Memory::kCuda, up_.get()});

    // Freeing waits for the GPU, so the buffers are handed to the watcher and freed on its thread.
    const auto buffers = std::make_shared<std::vector<Buffer>>(std::vector{copy, pinned});
    ticket.OnDone([=, this](const absl::Status& status) {
      std::vector<Buffer> held = std::move(*buffers);
      if (status.ok()) Must(gpu_.CopyToHost(down_.get(), held[0].data, held[1].data.data()));
      Gpu::Event end = Must(gpu_.Record(status.ok() ? down_.get() : up_.get()));
      watcher_.When({std::move(end)},
                    [=, this, held = std::move(held)](const absl::Status& copied) {
                      Must(copied);
                      if (status.ok())
                        std::ranges::copy(held[1].data, static_cast<std::byte*>(tensor.data));
                      completion->End(status);
                      MutexLock lock(mutex_);
                      --in_flight_;
                      landed_.NotifyAll();
                    });
    });
    return completion->ticket();
  }

  const Gpu& gpu_ = *TestGpu();
  const std::shared_ptr<CUstream_st> up_ = Must(gpu_.NewStream());
  const std::shared_ptr<CUstream_st> down_ = Must(gpu_.NewStream());
  Mutex mutex_;
  CondVar landed_;
  int in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
  GpuWatcher watcher_;
  std::unique_ptr<KVStore> inner_;
};

}  // namespace

std::unique_ptr<KVStore> OnChosenDevice(std::unique_ptr<KVStore> store) {
  const char* const device = std::getenv("DEVICE");
  if (device == nullptr || std::string_view(device) != "cuda") return store;
  return std::make_unique<MirrorStore>(std::move(store));
}

}  // namespace gradsync
