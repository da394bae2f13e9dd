#ifndef GRADSYNC_BASE_FREED_MEMORY_H_
#define GRADSYNC_BASE_FREED_MEMORY_H_

#include <malloc.h>

#include <cstdlib>
#include <limits>

namespace gradsync {

// gRPC and LibTorch allocate and free large buffers at every step. Left alone, glibc hands each
// back to the kernel, and the next one faults its pages in again.
inline void KeepFreedMemory() {
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  mallopt(M_MMAP_MAX, 0);
  // Each arena keeps its own peak, and gRPC's many threads would each get one.
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 2);
}

}  // namespace gradsync

#endif  // GRADSYNC_BASE_FREED_MEMORY_H_
