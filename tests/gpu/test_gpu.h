#ifndef GRADSYNC_TESTS_GPU_TEST_GPU_H_
#define GRADSYNC_TESTS_GPU_TEST_GPU_H_

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/gpu/gpu.h"
#include "runtime/rank_placement.h"

// What the GPU tests share. All but OfTheDouble works on a real GPU as on the double.

namespace gradsync {

// For set-up steps, without which no test can go on.
inline void Must(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::_Exit(1);
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// The GPU that this process's stores use. It stays open, since a real context is slow to make.
inline const std::shared_ptr<const Gpu>& TestGpu() {
  static const auto& gpu = *new auto(Must(
      Gpu::Open(GpuOfLocalRank(Must(DetectRankPlacement()).value_or(RankPlacement{}).gpu_rank()))));
  return gpu;
}

// Makes a call of the driver that gradsync itself has no use for.
template <typename... Arguments>
void CallDriver(const char* name, Arguments... arguments) {
  Must(TestGpu()->AsCurrent([&] {
    void* const call = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    const bool ok = call && reinterpret_cast<unsigned (*)(Arguments...)>(call)(arguments...) == 0;
    return ok ? absl::OkStatus() : absl::InternalError(name);
  }));
}

// One of the variables that double/double.h lists.
template <typename T>
std::atomic<T>& OfTheDouble(const char* name) {
  return *static_cast<std::atomic<T>*>(dlsym(dlopen("libnccl.so.2", RTLD_NOW), name));
}

inline void Finish(Gpu::Stream stream) { Must(Must(TestGpu()->Record(stream))->Wait()); }

// Stands for compute that takes until the gate is opened: later work on the stream waits.
class Gate {
 public:
  explicit Gate(Gpu::Stream stream) {
    void (*const wait)(void*) = [](void* opened) {
      std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(opened))->wait();
    };
    CallDriver("cuLaunchHostFunc", stream, wait,
               static_cast<void*>(new std::future(opened_.get_future())));
  }

  // Destroying it does so too.
  void Open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
};

// A copy in the GPU's memory, which is complete on return.
template <typename T>
Buffer ToGpu(const std::vector<T>& values) {
  const Buffer buffer = Must(TestGpu()->Allocate(values.size() * sizeof(T)));
  Must(TestGpu()->CopyToGpu(nullptr, std::as_bytes(std::span(values)), buffer.data.data()));
  Finish(nullptr);
  return buffer;
}

// Reads on the default stream, and waits for no other.
template <typename T>
std::vector<T> FromGpu(const Buffer& buffer) {
  std::vector<T> values(buffer.data.size() / sizeof(T));
  Must(TestGpu()->CopyToHost(nullptr, buffer.data, reinterpret_cast<std::byte*>(values.data())));
  Finish(nullptr);
  return values;
}

inline TensorView FloatsIn(const Buffer& buffer, Gpu::Stream stream = nullptr,
                           LaunchOrder order = LaunchOrder::kByUrgency) {
  return {.data = buffer.data.data(),
          .elements = std::ssize(buffer.data) / 4,
          .owner = buffer.keep_alive,
          .memory = Memory::kCuda,
          .stream = stream,
          .order = order};
}

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_GPU_TEST_GPU_H_
