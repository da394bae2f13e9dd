#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "job/job.h"
#include "runtime/machine_watch.h"
#include "worker/host_copy.h"
#include "worker/tasks.h"
#include "worker/test_pattern.h"

namespace gradsync {
namespace {

constexpr char kTensorKey[] = "tensor";
constexpr char kPaceKey[] = "(pace)";
constexpr int kWarmUpRounds = 2;
constexpr int kTimedRoundsPerCpuRound = 5;

enum class Meter { kClock, kCpu };

// How many push-pulls to time: about half a second's worth, and the same on every rank.
absl::StatusOr<int64_t> AgreeOnRounds(double seconds_each, KVStore& store) {
  const auto pace = std::make_shared<double>(seconds_each);
  RETURN_IF_ERROR(
      store.PushPull(kPaceKey, ViewOf(std::span(pace.get(), 1), pace), Reduce::kMean).Wait());
  return static_cast<int64_t>(std::clamp(0.5 / *pace, 5.0, 200.0));
}

// Ticket::Wait may make the polling thread spin, which would count as CPU time. Sleeping until a
// callback does not.
absl::Status SleepUntilDone(const Ticket& ticket) {
  const auto done = std::make_shared<absl::Notification>();
  ticket.OnDone([done](const absl::Status&) { done->Notify(); });
  done->WaitForNotification();
  return ticket.Wait();
}

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

absl::StatusOr<v1::SizeResult> BenchSize(int64_t full_bytes, const TaskContext& context) {
  const Job& job = context.job;
  Engine& store = context.store;
  const int64_t bytes = Shrunk(full_bytes / sizeof(float), job.placement) * sizeof(float);
  const std::shared_ptr<void> memory(std::aligned_alloc(64, (bytes + 63) / 64 * 64), std::free);
  if (memory == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("no memory for ", bytes, " bytes"));
  }
  const std::span tensor(static_cast<float*>(memory.get()), bytes / sizeof(float));
  NamedTensor sent = {
      {.name = kTensorKey, .shape = {std::ssize(tensor)}, .compression = CompressionOf(job)},
      ViewOf(tensor, memory)};
  const NamedTensor on_host = sent;
  if (job.device == Device::kCuda) sent.spec.memory = sent.values.memory = Memory::kCuda;
  RETURN_IF_ERROR(store.Init({sent.spec}));
  const std::shared_ptr<const Gpu> gpu = store.gpu();
  if (gpu != nullptr) {
    ASSIGN_OR_RETURN(const Buffer buffer, gpu->Allocate(bytes));
    sent.values.data = buffer.data.data();
    sent.values.owner = buffer.keep_alive;
  }

  v1::SizeResult result;
  const TestPattern pattern(store.rank(), store.workers(), CompressionOf(job));
  MachineWatch watch = WatchMachine(context);
  int64_t round = 0;
  // The barriers keep one rank's filling and checking out of another's time.
  const auto push_pull = [&](Meter meter) -> absl::StatusOr<double> {
    pattern.Fill(++round, tensor);
    RETURN_IF_ERROR(CopyBack(gpu.get(), {on_host}, {sent}));
    RETURN_IF_ERROR(store.Barrier().Wait());
    const absl::Time start = Now();
    const double cpu_start = meter == Meter::kCpu ? CpuSeconds() : 0;
    const Ticket ticket = store.PushPull(kTensorKey, sent.values, Reduce::kSum);
    RETURN_IF_ERROR(meter == Meter::kCpu ? SleepUntilDone(ticket) : ticket.Wait());
    const double seconds = meter == Meter::kCpu ? CpuSeconds() - cpu_start : SecondsSince(start);
    RETURN_IF_ERROR(store.Barrier().Wait());
    ASSIGN_OR_RETURN(const std::vector<NamedTensor> got, InHostMemory(gpu.get(), {sent}));
    const std::span sums(static_cast<const float*>(got[0].values.data), tensor.size());
    result.set_wrong_elements(result.wrong_elements() + pattern.CountWrong(round, sums));
    return seconds;
  };

  double seconds = 0;
  for (int i = 0; i < kWarmUpRounds; ++i) {
    ASSIGN_OR_RETURN(seconds, push_pull(Meter::kClock));
  }
  int64_t timed_rounds = job.steps.value_or(0);
  if (timed_rounds == 0) {
    ASSIGN_OR_RETURN(timed_rounds, AgreeOnRounds(seconds, store));
  }
  for (int64_t i = 0; i < timed_rounds; ++i) {
    ASSIGN_OR_RETURN(seconds, push_pull(Meter::kClock));
    result.add_seconds(seconds);
  }
  std::vector<double> cpu_seconds((timed_rounds + kTimedRoundsPerCpuRound - 1) /
                                  kTimedRoundsPerCpuRound);
  for (double& each : cpu_seconds) {
    ASSIGN_OR_RETURN(each, push_pull(Meter::kCpu));
  }
  std::ranges::sort(cpu_seconds);
  result.set_cpu_seconds(cpu_seconds[cpu_seconds.size() / 2]);
  result.set_bytes(full_bytes);
  result.set_wire_bytes(watch.WireBytes() / round);
  *result.mutable_cpu() = watch.Cpu();
  result.set_bytes_sent(store.BytesSent(kTensorKey) / round);
  result.set_algorithm(store.AlgorithmOf(kTensorKey));
  RETURN_IF_ERROR(store.Release(kTensorKey));
  return result;
}

}  // namespace

absl::StatusOr<v1::RankResult> RunBench(const TaskContext& context, const Bench& bench) {
  RETURN_IF_ERROR(context.store.Init({{.name = kPaceKey, .type = DataType::kFloat64}}));
  const absl::Time start = Now();
  v1::RankResult result;
  for (const int64_t bytes : bench.sizes) {
    ASSIGN_OR_RETURN(*result.add_sizes(), BenchSize(bytes, context));
    context.progress(
        ProgressOf(v1::Progress::PHASE_BENCH, result.sizes_size(), std::ssize(bench.sizes), start));
  }
  return result;
}

}  // namespace gradsync
