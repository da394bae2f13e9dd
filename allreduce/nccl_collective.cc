#include "allreduce/nccl_collective.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/clock.h"
#include "core/data_type.h"
#include "core/gpu/copier.h"
#include "core/gpu/vendor.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

// Indexed by DataType.
constexpr std::array kNcclTypes = {ncclFloat32, ncclFloat64, ncclInt32,
                                   ncclInt64,   ncclFloat16, ncclBfloat16};
static_assert(kNcclTypes.size() == kDataTypes.size());

// NCCL surveys every link as it starts, which on a large cluster outlasts a short timeout.
constexpr absl::Duration kShortestTimeToConnect = absl::Minutes(2);

// The communicator is non-blocking, so that no call can wait for a dead peer. NCCL then queues a
// collective some time after its call has returned, and until it has, the communicator takes no
// other call and the stream nothing that must follow.
class NcclCollective final : public Collective {
 public:
  explicit NcclCollective(NcclWiring wiring) : wiring_(std::move(wiring)) {}

  // Every rank has finished or the job has failed, so there is nothing to wind down in good order.
  ~NcclCollective() override { Close(); }

  absl::Status PrepareFor(const std::shared_ptr<const Gpu>& gpu, int64_t chunk_bytes) override {
    ASSIGN_OR_RETURN(nccl_, LoadNccl());
    gpu_ = gpu;
    ASSIGN_OR_RETURN(scratch_, gpu_->Allocate(chunk_bytes));
    ASSIGN_OR_RETURN(stream_, gpu_->NewStream());
    absl::Status status = gpu_->AsCurrent([&] { return Connect(); });
    if (!status.ok()) Close();
    connected_ = status.ok();
    return status;
  }

  absl::Status Launch(const Chunk& chunk) override {
    waiting_.push_back(chunk);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<ChunkId>> Poll() override {
    std::vector<ChunkId> ended;
    if (!connected_ || (waiting_.empty() && running_.empty())) return ended;
    RETURN_IF_ERROR(gpu_->AsCurrent([&] { return QueueWhatWaits(); }));
    while (!running_.empty()) {
      ASSIGN_OR_RETURN(const bool reached, running_.front().end->Reached());
      if (!reached) break;
      // A kernel that NCCL has given up on ends too, with rubbish.
      RETURN_IF_ERROR(IsSettled().status());
      ended.push_back(running_.front().chunk.header.id);
      running_.pop_front();
    }
    return ended;
  }

  void Abort() override {
    if (connected_.exchange(false)) Close();
  }

 private:
  struct Running {
    Chunk chunk;
    Gpu::Event end;
  };

  absl::Status Connect() {
    ncclUniqueId id{};
    if (wiring_.rank == 0) RETURN_IF_ERROR(Check(nccl_->ncclGetUniqueId(&id)));
    ASSIGN_OR_RETURN(const std::string shared, wiring_.share({id.internal, sizeof(id.internal)}));
    shared.copy(id.internal, sizeof(id.internal));

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    RETURN_IF_ERROR(Check(
        nccl_->ncclCommInitRankConfig(&communicator_, wiring_.workers, id, wiring_.rank, &config)));
    const absl::Duration allowed = std::max(wiring_.timeout, kShortestTimeToConnect);
    for (const absl::Time deadline = Now() + allowed; Now() < deadline;) {
      ASSIGN_OR_RETURN(const bool settled, IsSettled());
      // Older releases keep a finished call's state in the storage of the thread that made it,
      // until the next. That must not be left to another thread, which may outlive this one.
      if (int ranks = 0; settled) return Check(nccl_->ncclCommCount(communicator_, &ranks));
      RETURN_IF_ERROR(wiring_.health());
      absl::SleepFor(absl::Milliseconds(1));
    }
    return absl::DeadlineExceededError(absl::StrCat("NCCL did not connect within ",
                                                    absl::FormatDuration(allowed),
                                                    "; NCCL_DEBUG=INFO shows where it stands"));
  }

  absl::Status QueueWhatWaits() {
    while (true) {
      ASSIGN_OR_RETURN(const bool settled, IsSettled());
      if (!settled || waiting_.empty()) return absl::OkStatus();
      const Chunk& chunk = waiting_.front();
      if (!std::exchange(called_, true)) {
        RETURN_IF_ERROR(Call(chunk));
        continue;
      }
      if (chunk.converted) {
        RETURN_IF_ERROR(ConvertBack(*gpu_, stream_.get(), chunk, scratch_.data.data()));
      }
      ASSIGN_OR_RETURN(Gpu::Event end, gpu_->Record(stream_.get()));
      running_.push_back({std::move(waiting_.front()), std::move(end)});
      waiting_.pop_front();
      called_ = false;
    }
  }

  absl::Status Call(const Chunk& chunk) {
    const Gpu::Stream stream = stream_.get();
    const ChunkHeader& header = chunk.header;
    for (const Part& part : chunk.parts) RETURN_IF_ERROR(gpu_->Await(stream, *part.ready));
    const auto all_reduce = [&](std::span<std::byte> data, Op op) {
      return Check(nccl_->ncclAllReduce(data.data(), data.data(), data.size() / SizeOf(header.type),
                                        kNcclTypes[static_cast<int>(header.type)],
                                        op == Op::kMean ? ncclAvg : ncclSum, communicator_,
                                        stream));
    };
    const auto broadcast = [&](std::span<std::byte> data) {
      return Check(nccl_->ncclBroadcast(data.data(), data.data(), data.size(), ncclUint8,
                                        static_cast<int>(header.signature), communicator_, stream));
    };
    if (chunk.converted) {
      RETURN_IF_ERROR(ConvertOut(*gpu_, stream, chunk, scratch_.data.data()));
      return all_reduce(scratch_.data.first(header.bytes), Op::kSum);
    }
    // A group's collectives share a kernel, so small tensors need no packing.
    RETURN_IF_ERROR(Check(nccl_->ncclGroupStart()));
    absl::Status status;
    for (const Part& part : chunk.parts) {
      status.Update(header.op == Op::kBitOr ? broadcast(part.data)
                                            : all_reduce(part.data, part.op));
    }
    status.Update(Check(nccl_->ncclGroupEnd()));
    return status;
  }

  // Whether the last call has taken effect. This is also where a broken connection shows.
  absl::StatusOr<bool> IsSettled() const {
    ncclResult_t state = ncclSuccess;
    RETURN_IF_ERROR(Check(nccl_->ncclCommGetAsyncError(communicator_, &state)));
    RETURN_IF_ERROR(Check(state));
    return state == ncclSuccess;
  }

  absl::Status Check(ncclResult_t result) const {
    if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
    const std::string_view detail = nccl_->ncclGetLastError(nullptr);
    return absl::UnavailableError(absl::StrCat("NCCL failed: ", nccl_->ncclGetErrorString(result),
                                               detail.empty() ? "" : ": ", detail));
  }

  // Ends the kernels that wait for a peer.
  void Close() {
    if (communicator_ == nullptr) return;
    const auto abort = [&] { return Check(nccl_->ncclCommAbort(communicator_)); };
    gpu_->AsCurrent(abort).IgnoreError();
    communicator_ = nullptr;
  }

  const NcclWiring wiring_;
  // Until this is set, all else belongs to the thread that prepares.
  std::atomic<bool> connected_ = false;
  const NcclCalls* nccl_ = nullptr;
  std::shared_ptr<const Gpu> gpu_;
  ncclComm_t communicator_ = nullptr;

  std::deque<Chunk> waiting_;
  bool called_ = false;  // For the first of those.
  std::deque<Running> running_;
  Buffer scratch_;
  std::shared_ptr<CUstream_st> stream_;  // Last, so that its work ends before that memory goes.
};

}  // namespace

EnvironmentChanges NcclSettings(bool tcp_only, const std::string& interface, bool is_chosen) {
  EnvironmentChanges settings;
  const auto set = [&](const char* name, const std::string& value, bool replace = false) {
    if (replace || std::getenv(name) == nullptr) settings[name] = value;
  };
  if (tcp_only) {
    set("NCCL_NET", "Socket");
    set("NCCL_P2P_DISABLE", "1");
    set("NCCL_SHM_DISABLE", "1");
  }
  // Without the sign, NCCL takes the name for a prefix.
  if (!interface.empty()) set("NCCL_SOCKET_IFNAME", "=" + interface, is_chosen);
  return settings;
}

std::unique_ptr<Collective> MakeNcclCollective(NcclWiring wiring) {
  return std::make_unique<NcclCollective>(std::move(wiring));
}

}  // namespace gradsync
