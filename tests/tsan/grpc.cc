// Lets ThreadSanitizer check our side of gRPC, whose libraries are not instrumented.
//
// gRPC hands work between threads in ways that the sanitizer cannot see. The definitions here take
// the place of the libraries' own in the whole process, and report those hand-offs to it.

#include <dlfcn.h>
#include <grpc/grpc.h>

#include "absl/synchronization/mutex.h"

extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);

namespace {

// The library's own definition of the function that calls this.
template <typename Function>
[[gnu::noinline]] Function* Original() {
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

// A read or a write reaches another thread through a queue without locks, but that thread takes
// some lock before it calls us back. So every lock is taken to follow all that have started.
char started_operations;

void Locked(absl::Mutex* mutex) {
  __tsan_acquire(mutex);
  __tsan_acquire(&started_operations);
}

}  // namespace

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const original = Original<decltype(grpc_call_start_batch)>();
  __tsan_release(&started_operations);
  return original(call, ops, nops, tag, reserved);
}

void absl::Mutex::lock() {
  static auto* const original = Original<void(Mutex*)>();
  original(this);
  Locked(this);
}

bool absl::Mutex::try_lock() {
  static auto* const original = Original<bool(Mutex*)>();
  if (!original(this)) return false;
  Locked(this);
  return true;
}

void absl::Mutex::unlock() {
  static auto* const original = Original<void(Mutex*)>();
  __tsan_release(this);
  original(this);
}

bool absl::CondVar::WaitCommon(Mutex* mutex, synchronization_internal::KernelTimeout t) {
  static auto* const original = Original<bool(CondVar*, Mutex*, decltype(t))>();
  __tsan_release(mutex);
  const bool timed_out = original(this, mutex, t);
  Locked(mutex);
  return timed_out;
}

#ifdef __SANITIZE_THREAD__
// Under the sanitizer, Abseil's header calls this, which its release build lacks.
void absl::Mutex::Dtor() {}
#endif

// The sanitizer would see the libraries copy and free memory, but not the atomics that order that.
extern "C" const char* __tsan_default_options() { return "ignore_interceptors_accesses=1"; }

// gRPC may free a chunk's slice before it takes any lock.
extern "C" const char* __tsan_default_suppressions() { return "race:gradsync::EncodeChunk\n"; }
