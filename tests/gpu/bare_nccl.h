#ifndef GRADSYNC_TESTS_GPU_BARE_NCCL_H_
#define GRADSYNC_TESTS_GPU_BARE_NCCL_H_

#include "core/gpu/vendor.h"
#include "gradsync/kv_store.h"
#include "tests/gpu/test_gpu.h"

namespace gradsync {

// A communicator of the store's ranks, as a program makes its own: with NCCL's defaults.
class BareNccl {
 public:
  explicit BareNccl(KVStore& store) {
    alignas(int32_t) ncclUniqueId id{};
    if (store.rank() == 0) Call([&] { return nccl_.ncclGetUniqueId(&id); });
    Must(store.Init({{"id", {sizeof(id) / 4}, DataType::kInt32}}));
    Must(store.Broadcast("id", {&id, sizeof(id) / 4, DataType::kInt32}, /*root=*/0).Wait());
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    Call([&] {
      return nccl_.ncclCommInitRankConfig(&all_, store.workers(), id, store.rank(), &config);
    });
  }
  BareNccl(const BareNccl&) = delete;
  BareNccl& operator=(const BareNccl&) = delete;
  ~BareNccl() {
    Call([&] { return nccl_.ncclCommAbort(all_); });
  }

  // Queues the sum of floats, in place.
  void Sum(const Buffer& floats, Gpu::Stream stream) const {
    std::byte* const data = floats.data.data();
    Call([&] {
      return nccl_.ncclAllReduce(data, data, floats.data.size() / sizeof(float), ncclFloat32,
                                 ncclSum, all_, stream);
    });
  }

 private:
  void Call(absl::FunctionRef<ncclResult_t()> body) const {
    Must(TestGpu()->AsCurrent([&] {
      const ncclResult_t result = body();
      return result == ncclSuccess ? absl::OkStatus()
                                   : absl::InternalError(nccl_.ncclGetErrorString(result));
    }));
  }

  const NcclCalls& nccl_ = *Must(LoadNccl());
  ncclComm_t all_ = nullptr;
};

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_GPU_BARE_NCCL_H_
