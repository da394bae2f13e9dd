// What every backend promises of CUDA tensors in particular. Each rank is a process under mpirun.

#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "tests/contract/harness.h"
#include "tests/gpu/bare_nccl.h"
#include "tests/gpu/test_gpu.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using testing::Each;

TensorSpec OnGpu(std::string name, int64_t elements, Compression compression = Compression::kNone) {
  return {std::move(name), {elements}, DataType::kFloat32, 0, Memory::kCuda, compression};
}

TEST(CudaTensors, AreTakenAsTheirStreamWillLeaveThemAndBlockNobody) {
  RunJob({}, [](KVStore& store) {
    constexpr int kElements = 1000;
    const Gpu& gpu = *TestGpu();
    const std::shared_ptr<CUstream_st> own_stream = Must(gpu.NewStream());
    const Buffer values = Must(gpu.AllocatePinned(kElements * sizeof(float)));
    std::fill_n(reinterpret_cast<float*>(values.data.data()), kElements, 3);

    for (const Compression compression : {Compression::kNone, Compression::kFloat16}) {
      for (const Gpu::Stream compute : {own_stream.get(), Gpu::Stream{nullptr}}) {
        ASSERT_OK(store.Init({OnGpu("w", kElements, compression)}));
        const Buffer tensor = ToGpu(std::vector<float>(kElements, -1));
        Gate computing(compute);
        ASSERT_OK(gpu.CopyToGpu(compute, values.data, tensor.data.data()));
        const Ticket ticket = store.PushPull("w", FloatsIn(tensor, compute), Reduce::kSum);
        // Neither this thread nor the store's own waits for the GPU.
        EXPECT_OK(store.Barrier().Wait());
        EXPECT_EQ(ticket.WaitFor(absl::Milliseconds(50)), std::nullopt);
        EXPECT_OK(store.Barrier().Wait());
        computing.Open();
        ASSERT_OK(ticket.Wait());
        EXPECT_THAT(FromGpu<float>(tensor), Each(3 * store.workers()));
        ASSERT_OK(store.Release("w"));
      }
    }
  });
}

TEST(CudaTensors, DoNotHoldUpTheirStreamWhileAPeerIsLate) {
  RunJob({}, [](KVStore& store) {
    ASSERT_OK(store.Init({OnGpu("w", 1000)}));
    const Buffer tensor = ToGpu(std::vector<float>(1000, 1));
    Ticket ticket;
    if (store.rank() == 0) {
      ticket = store.PushPull("w", FloatsIn(tensor), Reduce::kSum);
      absl::SleepFor(absl::Milliseconds(20));
      Finish(nullptr);
    }
    ASSERT_OK(store.Barrier().Wait());
    if (store.rank() != 0) ticket = store.PushPull("w", FloatsIn(tensor), Reduce::kSum);
    ASSERT_OK(ticket.Wait());
    EXPECT_THAT(FromGpu<float>(tensor), Each(store.workers()));
  });
}

// Each of rank 0's keys is more urgent than the last, so no window holds it back. The others wait
// for the most urgent, which is the one that finds the pool of 64 empty.
TEST(CudaTensors, MayHaveMoreChunksInFlightThanThereArePinnedBuffers) {
  RunJob({}, [](KVStore& store) {
    constexpr int kKeys = 150;
    std::vector<TensorSpec> specs;
    std::vector<Buffer> tensors;
    for (int key = 0; key < kKeys; ++key) {
      specs.push_back(OnGpu(std::to_string(key), 16));
      tensors.push_back(ToGpu(std::vector<float>(16, key)));
    }
    ASSERT_OK(store.Init(specs));
    std::vector<Ticket> tickets(kKeys);
    const auto submit = [&](int key) {
      tickets[key] = store.PushPull(specs[key].name, FloatsIn(tensors[key]), Reduce::kSum);
    };
    if (store.rank() == 0) {
      for (int key = kKeys - 1; key >= 0; --key) submit(key);
      absl::SleepFor(absl::Milliseconds(100));
    }
    ASSERT_OK(store.Barrier().Wait());
    for (int key = 0; key < kKeys; ++key) {
      if (store.rank() != 0) submit(key);
      ASSERT_OK(tickets[key].Wait());
      EXPECT_THAT(FromGpu<float>(tensors[key]), Each(key * store.workers()));
    }
  });
}

// As in a backward pass, each key is more urgent than those before it, and overtakes where it can.
TEST(CudaTensors, OfOneSizeAreNotMixedUpWhenTheyOvertakeEachOther) {
  RunJob({}, [](KVStore& store) {
    constexpr int kKeys = 60;
    std::vector<Buffer> tensors;
    for (int key = 0; key < kKeys; ++key) {
      ASSERT_OK(store.Init({OnGpu(std::to_string(key), 16)}));
      tensors.push_back(ToGpu(std::vector<float>(16, key)));
    }
    std::vector<Ticket> tickets(kKeys);
    for (int key = kKeys - 1; key >= 0; --key) {
      tickets[key] = store.PushPull(std::to_string(key), FloatsIn(tensors[key]), Reduce::kSum);
    }
    for (int key = 0; key < kKeys; ++key) {
      ASSERT_OK(tickets[key].Wait());
      EXPECT_THAT(FromGpu<float>(tensors[key]), Each(key * store.workers()));
    }
  });
}

TEST(CudaTensors, MayBeLeftToTheirStreamToWaitFor) {
  RunJob({}, [](KVStore& store) {
    ASSERT_OK(store.Init({OnGpu("w", 1000)}));
    for (const LaunchOrder order :
         {LaunchOrder::kByUrgency, LaunchOrder::kAsSubmitted, LaunchOrder::kBesideOwnNccl}) {
      const Buffer tensor = ToGpu(std::vector<float>(1000, store.workers() * store.rank()));
      const Ticket ticket = store.PushPull("w", FloatsIn(tensor, nullptr, order), Reduce::kMean);
      ASSERT_OK(ticket.WaitOnStream(nullptr));
      EXPECT_THAT(FromGpu<float>(tensor), Each(store.workers() * (store.workers() - 1) / 2));
      ASSERT_OK(ticket.Wait());
    }
  });
}

// For nccl. The keys are many windows large, and the more urgent is computed last.
TEST(NcclAllreduce, LetsTheCallerRunAheadOfTheGpu) {
  RunJob({}, [](KVStore& store) {
    constexpr int kElements = 500;
    const Gpu& gpu = *TestGpu();
    ASSERT_OK(store.Init({OnGpu("first", kElements), OnGpu("last", kElements)}));
    const Buffer first = ToGpu(std::vector<float>(kElements, 1));
    const Buffer last = ToGpu(std::vector<float>(kElements, 1));
    const Buffer result = Must(gpu.AllocatePinned(kElements * sizeof(float)));
    const std::shared_ptr<CUstream_st> compute = Must(gpu.NewStream());
    const auto submit = [&](const char* key, const Buffer& tensor) {
      return store.PushPull(key, FloatsIn(tensor, compute.get(), LaunchOrder::kAsSubmitted),
                            Reduce::kSum);
    };
    // NCCL may wait for the GPU as it first connects.
    ASSERT_OK(submit("first", first).Wait());

    const Ticket early = submit("last", last);
    Gate computing(compute.get());
    const Ticket late = submit("first", first);
    ASSERT_OK(late.WaitOnStream(compute.get()));
    ASSERT_OK(gpu.CopyToHost(compute.get(), first.data, result.data.data()));
    EXPECT_OK(early.Wait());
    EXPECT_EQ(late.WaitFor(absl::ZeroDuration()), std::nullopt);
    computing.Open();
    Finish(compute.get());
    EXPECT_THAT(std::span(reinterpret_cast<const float*>(result.data.data()), kElements),
                Each(store.workers() * store.workers()));
    EXPECT_OK(late.Wait());
  });
}

// As with SyncBatchNorm, the program has a collective of its own after each gradient. For nccl, and
// for ps on two hosts.
TEST(OwnNccl, HasOneOrderWithTheStores) {
  RunJob({}, [](KVStore& store) {
    constexpr int kLayers = 8;
    const char* const implicit = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    const bool calls_give_the_order = implicit != nullptr && implicit == std::string("1");
    const bool is_ps = std::getenv("BACKEND") == std::string("ps");
    std::vector<Buffer> gradients;
    std::vector<Buffer> statistics;
    for (int layer = 0; layer < kLayers; ++layer) {
      ASSERT_OK(store.Init({OnGpu(std::to_string(layer), 200)}));
      gradients.push_back(ToGpu(std::vector<float>(200, layer)));
      statistics.push_back(ToGpu(std::vector<float>(4, -layer)));
    }
    const BareNccl own(store);
    std::vector<Ticket> tickets(kLayers);
    for (int layer = kLayers - 1; layer >= 0; --layer) {
      const TensorView gradient = FloatsIn(gradients[layer], nullptr, LaunchOrder::kBesideOwnNccl);
      const Ticket& ticket = tickets[layer] =
          store.PushPull(std::to_string(layer), gradient, Reduce::kSum);
      if (!is_ps) {
        ASSERT_OK(calls_give_the_order ? ticket.Queued().Wait() : ticket.WaitOnStream(nullptr));
      }
      own.Sum(statistics[layer], nullptr);
    }
    for (int layer = 0; layer < kLayers; ++layer) {
      ASSERT_OK(tickets[layer].Wait());
      EXPECT_THAT(FromGpu<float>(gradients[layer]), Each(layer * store.workers()));
      EXPECT_THAT(FromGpu<float>(statistics[layer]), Each(-layer * store.workers()));
    }
  });
}

// For ps on two hosts, as is the next.
TEST(OnTheDouble, AHostsSumTakesTwoCollectivesForManyChunks) {
  RunJob({.chunk_bytes = 256}, [](KVStore& store) {
    std::vector<float> values(6400);  // 100 chunks.
    std::iota(values.begin(), values.end(), 0);
    ASSERT_OK(store.Init({OnGpu("w", std::ssize(values))}));
    const Buffer tensor = ToGpu(values);
    const auto& kernels = OfTheDouble<int64_t>("gpu_double_nccl_kernels");
    const int64_t before = kernels;
    ASSERT_OK(store.PushPull("w", FloatsIn(tensor), Reduce::kSum).Wait());
    EXPECT_EQ(kernels - before, 2 * 4);
    for (float& value : values) value *= store.workers();
    EXPECT_EQ(FromGpu<float>(tensor), values);
  });
}

TEST(OnTheDouble, AGradientLeavesEachHostsGpusOnce) {
  RunJob({}, [](KVStore& store) {
    constexpr int kElements = 6000;
    ASSERT_OK(store.Init({OnGpu("w", kElements)}));
    ASSERT_OK(store.Init({{"downloaded", {1}, DataType::kInt64}}));
    const Buffer tensor = ToGpu(std::vector<float>(kElements, store.rank()));
    const auto& counter = OfTheDouble<int64_t>("gpu_double_bytes_downloaded");
    const int64_t before = counter;
    ASSERT_OK(store.PushPull("w", FloatsIn(tensor), Reduce::kMean).Wait());
    std::vector<int64_t> downloaded = {counter - before};
    ASSERT_OK(store.PushPull("downloaded", ViewOf(downloaded), Reduce::kSum).Wait());
    EXPECT_EQ(downloaded[0], 2 * sizeof(float) * kElements);
    EXPECT_THAT(FromGpu<float>(tensor), Each((store.workers() - 1) / 2.0));
  });
}

// This needs an mpirun of its own.
TEST(Failure, APeerThatDiesEndsTheJobAndFreesTheGpu) {
  RunJob({.window_bytes = 1024}, [](KVStore& store) {
    constexpr int kElements = 200'000;
    ASSERT_OK(store.Init({OnGpu("first", 64), OnGpu("rest", kElements)}));
    const Buffer first = ToGpu(std::vector<float>(64));
    const Buffer rest = ToGpu(std::vector<float>(kElements, 1));
    const Ticket stuck = store.PushPull("rest", FloatsIn(rest), Reduce::kSum);
    const Ticket overtaking = store.PushPull("first", FloatsIn(first), Reduce::kSum);
    if (store.rank() == 1) {
      // This is the store's thread, so the others start collectives that this rank never joins.
      // To them this exit looks like a kill. After a real kill, mpirun would end them too soon.
      overtaking.OnDone([](const absl::Status&) {
        absl::SleepFor(absl::Milliseconds(300));
        std::_Exit(0);
      });
    }
    absl::Status status = stuck.Wait();
    // The peer may have sent all of its part before it died. The sum is then whole, and a later one
    // fails.
    if (status.ok()) {
      EXPECT_THAT(FromGpu<float>(rest), Each(store.workers()));
    }
    while (status.ok()) status = store.PushPull("rest", FloatsIn(rest), Reduce::kSum).Wait();
    EXPECT_THAT(status, FailsWith("worker 1 "));
    EXPECT_THAT(status, FailsWith("died"));
    // This returns only once no kernel waits for the peer.
    CallDriver("cuCtxSynchronize");
  });
}

}  // namespace
}  // namespace gradsync
