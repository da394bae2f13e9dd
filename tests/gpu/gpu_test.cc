// One process and its GPU, real or not.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <limits>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "core/data_type.h"
#include "core/gpu/failure_trap.h"
#include "gradsync/kv_store.h"
#include "tests/core/conversion_reference.h"
#include "tests/gpu/test_gpu.h"
#include "tests/status_matchers.h"
#include "worker/step_clock.h"

namespace gradsync {
namespace {

// Also checks that nothing is written past the end, which no block of threads lines up with.
template <typename To, typename From>
std::vector<To> Converted(DataType from_type, const std::vector<From>& from, DataType to_type,
                          float divisor = 1) {
  const Buffer source = ToGpu(from);
  const Buffer target = ToGpu(std::vector<To>(from.size() + 1, 7));
  Must(TestGpu()->Convert(nullptr, from_type, source.data, to_type, target.data.data(), divisor));
  std::vector<To> to = FromGpu<To>(target);
  EXPECT_EQ(to.back(), 7);
  to.pop_back();
  return to;
}

class GpuConversion : public testing::TestWithParam<DataType> {
 protected:
  GpuConversion() {
    for (int bits = 0; bits <= 0x10000; ++bits) all.push_back(bits);
  }

  bool Same(uint16_t a, uint16_t b) const { return format.IsNan(a) ? format.IsNan(b) : a == b; }

  const DataType type = GetParam();
  const HalfFormat format{type};
  std::vector<uint16_t> all;
};

TEST_P(GpuConversion, RoundsAsTheReference) {
  const std::vector<HalfFormat::Case> cases = format.Cases();
  std::vector<float> values;
  values.reserve(cases.size());
  for (const HalfFormat::Case& each : cases) values.push_back(each.value);
  const std::vector<uint16_t> rounded = Converted<uint16_t>(DataType::kFloat32, values, type);
  for (size_t i = 0; i < cases.size(); ++i) {
    ASSERT_TRUE(Same(rounded[i], cases[i].rounded)) << values[i] << " gave " << rounded[i];
  }
}

TEST_P(GpuConversion, WidensAndDividesEveryValue) {
  for (const float divisor : {1.0F, 0.75F}) {
    const std::vector<float> wide = Converted<float>(type, all, DataType::kFloat32, divisor);
    for (const uint16_t bits : all) {
      const float expected = format.ValueOf(bits) / divisor;
      ASSERT_TRUE(std::isnan(expected)
                      ? std::isnan(wide[bits])
                      : std::bit_cast<uint32_t>(wide[bits]) == std::bit_cast<uint32_t>(expected))
          << bits << " gave " << wide[bits];
    }
  }
}

TEST_P(GpuConversion, DividesBeforeItNarrows) {
  const std::vector<float> beyond_float16 = {8 * 49152};
  EXPECT_EQ(format.ValueOf(Converted<uint16_t>(DataType::kFloat32, beyond_float16, type, 8)[0]),
            49152);
}

TEST_P(GpuConversion, NarrowsAndWidensFloat64) {
  const std::vector<double> values = {8 * 49152, -12 - 1e-9, 0};
  const std::vector<uint16_t> halves = Converted<uint16_t>(DataType::kFloat64, values, type, 8);
  EXPECT_THAT(Converted<double>(type, halves, DataType::kFloat64, 0.5),
              testing::ElementsAre(2 * 49152, -3, 0));
}

TEST_P(GpuConversion, KeepsAFiniteValueFiniteWithinItsType) {
  const float largest = format.ValueOf(format.infinity() - 1);
  const std::vector<uint16_t> doubled = Converted<uint16_t>(type, all, type, 0.5);
  for (const uint16_t bits : all) {
    const float value = format.ValueOf(bits);
    if (std::isfinite(value)) {
      ASSERT_EQ(format.ValueOf(doubled[bits]), std::clamp(2 * value, -largest, largest)) << bits;
    } else {
      ASSERT_TRUE(Same(doubled[bits], bits)) << bits;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Types, GpuConversion,
                         testing::Values(DataType::kFloat16, DataType::kBFloat16),
                         [](const auto& test) { return std::string(NameOf(test.param)); });

template <typename T>
void ExpectDivisionInPlace() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {Limits::max(), -Limits::min(), Limits::infinity(), T{1} / 10, 0};
  const Buffer buffer = ToGpu(values);
  constexpr DataType kType = DataTypeOf<T>();
  Must(TestGpu()->Convert(nullptr, kType, buffer.data, kType, buffer.data.data(), 3));
  for (T& value : values) value /= 3;
  EXPECT_EQ(FromGpu<T>(buffer), values);
}

TEST(GpuDivision, KeepsTheRangeAndPrecisionOfItsType) {
  ExpectDivisionInPlace<float>();
  ExpectDivisionInPlace<double>();
}

TEST(CudaTensors, LetAJobOfOneRunAhead) {
  const std::unique_ptr<KVStore> store = Must(KVStore::Create({}));
  ASSERT_OK(store->Init({{.name = "w", .shape = {4}, .memory = Memory::kCuda}}));
  const Buffer tensor = ToGpu(std::vector<float>(4, 1));
  const Buffer twos = Must(TestGpu()->AllocatePinned(16));
  std::fill_n(reinterpret_cast<float*>(twos.data.data()), 4, 2);
  const std::shared_ptr<CUstream_st> compute = Must(TestGpu()->NewStream());
  Gate computing(compute.get());
  ASSERT_OK(TestGpu()->CopyToGpu(compute.get(), twos.data, tensor.data.data()));
  const Ticket ticket = store->PushPull(
      "w", FloatsIn(tensor, compute.get(), LaunchOrder::kAsSubmitted), Reduce::kMean);
  ASSERT_OK(ticket.WaitOnStream(nullptr));
  EXPECT_EQ(ticket.WaitFor(absl::ZeroDuration()), std::nullopt);
  computing.Open();
  EXPECT_THAT(FromGpu<float>(tensor), testing::Each(2));
  EXPECT_OK(ticket.Wait());
}

// Tests what becomes of the default stream if the job fails during a collective. The gate stands in
// for that collective.
absl::Status AfterFailure(bool stream_waits) {
  const std::shared_ptr<FailureTrap> trap = Must(FailureTrap::Create(TestGpu()));
  const std::shared_ptr<CUstream_st> stream = Must(TestGpu()->NewStream());
  Gate collective(stream.get());
  const StreamWait wait = Must(trap->Guard(stream.get()));
  if (stream_waits) {
    EXPECT_TRUE(wait(nullptr));
  }
  EXPECT_EQ(trap->Trigger(), stream_waits);
  EXPECT_FALSE(wait(nullptr));
  const Gpu::Event update = Must(TestGpu()->Record(nullptr));
  collective.Open();
  absl::Status status = update->Wait();
  if (status.ok()) Finish(stream.get());
  return status;
}

TEST(FailureTrap, StopsTheGpuOnlyIfAStreamWaits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_OK(AfterFailure(/*stream_waits=*/false));
  EXPECT_EXIT(Must(AfterFailure(/*stream_waits=*/true)), testing::ExitedWithCode(1),
              "work on the GPU failed");
}

TEST(StepClock, TellsWhenTheGpuCameAndNotTheCpu) {
  StepClock clock(TestGpu());
  const int before = clock.Mark();
  Finish(nullptr);
  Gate computing(nullptr);
  const int after = clock.Mark();
  absl::SleepFor(absl::Milliseconds(100));
  computing.Open();
  const std::vector<absl::Time> times = Must(clock.Take());
  ASSERT_EQ(times.size(), 3);
  EXPECT_GE(times[after] - times[before], absl::Milliseconds(99));
  EXPECT_GE(times.back(), times[after]);
  EXPECT_LE(times.back(), Now());
}

TEST(CudaTensors, InTheHostsMemoryAreRefused) {
  std::vector<float> pageable(4);
  const Buffer pinned = Must(TestGpu()->AllocatePinned(16));
  for (void* const address : std::vector<void*>{pageable.data(), pinned.data.data()}) {
    const std::unique_ptr<KVStore> store = Must(KVStore::Create({}));
    ASSERT_OK(store->Init({{.name = "w", .shape = {4}, .memory = Memory::kCuda}}));
    const TensorView view{.data = address, .elements = 4, .memory = Memory::kCuda};
    EXPECT_THAT(store->PushPull("w", view, Reduce::kSum).Wait(),
                FailsWith("key 'w' on rank 0 was given an address that is not in GPU 0"));
  }
}

TEST(Missing, TheChosenGpu) {
  const std::unique_ptr<KVStore> store = Must(KVStore::Create({.gpu = 99}));
  EXPECT_THAT(store->Init({{.name = "w", .memory = Memory::kCuda}}),
              FailsWith("there is no GPU 99"));
}

// Libraries load once, so this asks for NCCL in a new process, which has `value` at the head of
// the variable's list, or an empty list. That process runs the test again, as far as here.
void ExpectRefusal(const char* variable, const std::string& value, const char* message) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const char* const set = std::getenv(variable);
  const std::string old = set != nullptr ? set : "";
  setenv(variable, (value.empty() ? "" : value + ":" + old).c_str(), /*replace=*/1);
  EXPECT_EXIT(Must(KVStore::Create({.algorithm = Algorithm::kNccl}).status()),
              testing::ExitedWithCode(1), message);
  set != nullptr ? setenv(variable, old.c_str(), /*replace=*/1) : unsetenv(variable);
}

// The loader gives up at an empty file, wherever the real one is.
void ExpectRefusalWithout(const std::string& library, const char* message) {
  const std::filesystem::path folder =
      testing::TempDir() + "gradsync-without-" + library + "-" + std::to_string(getpgrp());
  std::filesystem::create_directory(folder);
  std::ofstream(folder / library).close();
  ExpectRefusal("LD_LIBRARY_PATH", folder, message);
  std::filesystem::remove_all(folder);
}

TEST(Missing, TheDriver) { ExpectRefusalWithout("libcuda.so.1", "there is no NVIDIA driver"); }
TEST(Missing, Nccl) { ExpectRefusalWithout("libnccl.so.2", "NCCL is not installed"); }
TEST(Missing, EveryGpu) { ExpectRefusal("CUDA_VISIBLE_DEVICES", "", "no CUDA-capable device"); }

}  // namespace
}  // namespace gradsync
