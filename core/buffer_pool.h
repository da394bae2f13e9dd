#ifndef GRADSYNC_CORE_BUFFER_POOL_H_
#define GRADSYNC_CORE_BUFFER_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace gradsync {

// Uninitialised memory, aligned to a cache line. Copies share it.
struct Buffer {
  std::span<std::byte> data;
  std::shared_ptr<void> keep_alive;
};

// Hands out the most recently returned buffer of a size, which is likely still in cache and whose
// pages are mapped. Buffers may outlive the pool. Thread-safe.
class BufferPool {
 public:
  BufferPool();

  Buffer Take(int64_t bytes);

 private:
  class FreeLists;
  std::shared_ptr<FreeLists> free_lists_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CORE_BUFFER_POOL_H_
