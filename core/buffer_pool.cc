#include "core/buffer_pool.h"

#include <array>
#include <bit>
#include <new>
#include <utility>
#include <vector>

#include "base/mutex.h"

namespace gradsync {

// Spare buffers, by the power of two that is their size.
class BufferPool::FreeLists {
 public:
  ~FreeLists() {
    for (const std::vector<void*>& list : spare_) {
      for (void* memory : list) operator delete(memory, kAlignment);
    }
  }

  void* Take(int power) {
    MutexLock lock(mutex_);
    if (spare_[power].empty()) return operator new(size_t{1} << power, kAlignment);
    void* memory = spare_[power].back();
    spare_[power].pop_back();
    return memory;
  }

  void Return(int power, void* memory) {
    MutexLock lock(mutex_);
    spare_[power].push_back(memory);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};

  Mutex mutex_;
  std::array<std::vector<void*>, 64> spare_ ABSL_GUARDED_BY(mutex_);
};

BufferPool::BufferPool() : free_lists_(std::make_shared<FreeLists>()) {}

Buffer BufferPool::Take(int64_t bytes) {
  const int power = std::countr_zero(std::bit_ceil(static_cast<uint64_t>(bytes)));
  std::shared_ptr<void> memory(
      free_lists_->Take(power),
      [free_lists = free_lists_, power](void* returned) { free_lists->Return(power, returned); });
  const std::span data(static_cast<std::byte*>(memory.get()), bytes);
  return {data, std::move(memory)};
}

}  // namespace gradsync
