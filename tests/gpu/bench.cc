// usage: gpu_bench MIB PERCENT, as each rank under mpirun or of the GPU check
//
// Times each backend's means of CUDA tensors of MIB MiB, beside the bare calls that bound it. Fails
// if a result is wrong, or if we reach less than PERCENT of the rate of bare NCCL's sums.

#include <algorithm>
#include <array>
#include <functional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "gradsync/kv_store.h"
#include "tests/gpu/bare_nccl.h"
#include "tests/gpu/meeting.h"
#include "tests/gpu/test_gpu.h"

namespace gradsync {
namespace {

// Like nccl-tests, we time operations that follow each other without a gap. A key has only one in
// flight, so that takes several tensors.
constexpr int kTensors = 4;

// Runs this many operations, on each tensor in turn, to their end.
using Work = std::function<void(int)>;

class Bench {
 public:
  explicit Bench(int64_t mebibytes)
      : elements_(mebibytes << 18), seconds_wanted_(std::min(mebibytes / 512.0, 0.5)) {}

  // These give seconds for each operation. The bare ones use the last store to keep in step.
  double Store(const Options& options) {
    store_.reset();
    store_ = Must(JoinJob(options, {.rendezvous = NextMeeting()})).store;
    Must(store_->Init({{"seconds", {}, DataType::kFloat64}}));
    // Each key gets its own group, since we wait on one before the others are submitted.
    for (int key = 0; key < kTensors; ++key) {
      Must(store_->Init(
          {{.name = absl::StrCat(key), .shape = {elements_}, .memory = Memory::kCuda}}));
    }
    return CheckAndTime(Reduce::kMean, [&](int operations) {
      std::array<Ticket, kTensors> tickets;
      for (int i = 0; i < operations; ++i) {
        const int key = i % kTensors;
        Must(tickets[key].Wait());
        const TensorView tensor = FloatsIn(tensors_[key], nullptr, LaunchOrder::kAsSubmitted);
        tickets[key] = store_->PushPull(absl::StrCat(key), tensor, Reduce::kMean);
      }
      for (const Ticket& ticket : tickets) Must(ticket.Wait());
    });
  }

  double BareNcclSums() {
    const BareNccl nccl(*store_);
    return CheckAndTime(Reduce::kSum, [&](int operations) {
      for (int i = 0; i < operations; ++i) nccl.Sum(tensors_[i % kTensors], up_.get());
      Finish(up_.get());
    });
  }

  // A tensor down and another up at once, on every rank.
  double BareCopies() {
    const Buffer down = Must(gpu_.AllocatePinned(4 * elements_));
    const Buffer up = Must(gpu_.AllocatePinned(4 * elements_));
    return Time([&](int operations) {
      for (int i = 0; i < operations; ++i) {
        Must(gpu_.CopyToHost(down_.get(), tensors_[0].data, down.data.data()));
        Must(gpu_.CopyToGpu(up_.get(), up.data, tensors_[1].data.data()));
      }
      Finish(down_.get());
      Finish(up_.get());
    });
  }

  void Print(const char* name, double seconds, double bare_seconds) const {
    if (store_->rank() != 0) return;
    std::printf("%-20s %9.3f ms %8.2f GB/s %5.1f%%\n", name, seconds * 1e3,
                4e-9 * elements_ / seconds, 100 * bare_seconds / seconds);
    std::fflush(stdout);
  }

  int rank() const { return store_->rank(); }

 private:
  // Checks one result first, which also connects the ranks. The values divide exactly.
  double CheckAndTime(Reduce reduce, const Work& work) {
    const int workers = store_->workers();
    const std::vector<float> values(elements_, workers * (rank() + 1));
    for (Buffer& tensor : tensors_) tensor = ToGpu(values);
    work(1);
    const int mean = workers * (workers + 1) / 2;
    const int expected = reduce == Reduce::kMean ? mean : workers * mean;
    if (std::ranges::count(FromGpu<float>(tensors_[0]), expected) != elements_) {
      Must(absl::DataLossError("a result is wrong"));
    }
    return Time(work);
  }

  // Doubles the work until it lasts long enough, by the ranks' mean.
  double Time(const Work& work) {
    for (int operations = kTensors;; operations *= 2) {
      Must(store_->Barrier().Wait());
      const absl::Time start = Now();
      work(operations);
      double seconds = SecondsSince(start);
      Must(store_->PushPull("seconds", ViewOf(std::span(&seconds, 1)), Reduce::kMean).Wait());
      if (seconds >= seconds_wanted_) return seconds / operations;
    }
  }

  const int64_t elements_;
  const double seconds_wanted_;
  const Gpu& gpu_ = *TestGpu();
  std::array<Buffer, kTensors> tensors_;
  const std::shared_ptr<CUstream_st> up_ = Must(gpu_.NewStream());
  const std::shared_ptr<CUstream_st> down_ = Must(gpu_.NewStream());
  std::unique_ptr<KVStore> store_;
};

bool Run(int mebibytes, double least_percent) {
  Bench bench(mebibytes);
  // First, because it sets gRPC up, which must not be running yet.
  const double ps = bench.Store({.mode = Mode::kPs});
  const double copies = bench.BareCopies();
  bench.Print("bare pinned copies", copies, copies);
  bench.Print("  ps", ps, copies);
  bench.Print("  ring", bench.Store({.algorithm = Algorithm::kRing}), copies);
  if (Must(PlacementWith({})).has_mpi) {
    bench.Print("  mpi", bench.Store({.algorithm = Algorithm::kMpi}), copies);
  }
  const double ours = bench.Store({.algorithm = Algorithm::kNccl});
  const double bare = bench.BareNcclSums();
  bench.Print("bare ncclAllReduce", bare, bare);
  bench.Print("  nccl", ours, bare);
  if (100 * bare / ours >= least_percent) return true;
  if (bench.rank() == 0) std::printf("nccl is below %g%% of bare ncclAllReduce\n", least_percent);
  std::fflush(stdout);
  return false;
}

}  // namespace
}  // namespace gradsync

int main(int argc, char** argv) {
  int mebibytes = 0;
  double percent = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &mebibytes) || mebibytes < 1 ||
      !absl::SimpleAtod(argv[2], &percent)) {
    std::fprintf(stderr, "usage: gpu_bench MIB PERCENT\n");
    return 2;
  }
  return gradsync::Run(mebibytes, percent) ? 0 : 1;
}
