// Lets ThreadSanitizer check our side of gRPC, whose libraries are not instrumented.
//
// gRPC hands work between threads under absl::Mutex, which the sanitizer cannot see into. The
// definitions here take the place of Abseil's in the whole process, and report each lock to it.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"

namespace {

// Abseil's own definition of the member function that calls this.
template <typename Function>
[[gnu::noinline]] Function* Original() {
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

}  // namespace

void absl::Mutex::lock() {
  static auto* const original = Original<void(Mutex*)>();
  original(this);
  __tsan_acquire(this);
}

bool absl::Mutex::try_lock() {
  static auto* const original = Original<bool(Mutex*)>();
  if (!original(this)) return false;
  __tsan_acquire(this);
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
  __tsan_acquire(mutex);
  return timed_out;
}

// The sanitizer sees these libraries copy and free memory, but not the atomics that order it.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libgpr.so\n"
         "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n";
}
