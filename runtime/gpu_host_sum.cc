#include "runtime/gpu_host_sum.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "allreduce/nccl_collective.h"
#include "core/data_type.h"
#include "core/gpu/gpu.h"
#include "core/gpu/vendor.h"
#include "core/stager.h"
#include "core/status_macros.h"
#include "transport/progress_thread.h"

namespace gradsync {
namespace {

// NCCL needs one order on all of a host's workers. So before each collective they send a token to
// one shard, which answers with the collective's turn. The token also shows whether they agree.
Chunk TokenFor(ChunkHeader header, const std::shared_ptr<int64_t>& turn) {
  header.bytes = sizeof(*turn);
  return {header, /*owner=*/0, std::as_writable_bytes(std::span(turn.get(), 1)), turn};
}

// The parts as they lie: only the worker that copies them out converts and divides.
Chunk ForNccl(Chunk chunk, Op op, int root = 0) {
  chunk.header.type = chunk.part_type;
  chunk.header.op = op;
  chunk.header.signature = root;
  chunk.converted = false;
  for (Part& part : chunk.parts) part.op = op;
  return chunk;
}

// Below the public methods, everything runs on `thread_`.
class GpuHostSum final : public Backend, private Poller {
 public:
  GpuHostSum(Options options, GpuHostSumWiring wiring, std::unique_ptr<Backend> inner)
      : options_(std::move(options)),
        wiring_(std::move(wiring)),
        host_(wiring_.topology.HostOf(wiring_.rank)),
        own_(static_cast<int>(std::ranges::find(host_, wiring_.rank) - host_.begin())),
        inner_(
            std::make_unique<Stager>(wiring_.rank, wiring_.topology.workers(), std::move(inner))) {}

  ~GpuHostSum() override {
    if (thread_ != nullptr) thread_->Call([this] { Stop(); });
    if (turns_ != nullptr) turns_->Stop();
    inner_.reset();
    thread_.reset();
  }

  ChunkPolicy policy(Memory memory) const override { return inner_->policy(memory); }
  bool TakesParts(Memory memory) const override { return memory == Memory::kCuda; }
  std::string_view AlgorithmFor(int64_t group_bytes, Memory memory) const override {
    return inner_->AlgorithmFor(group_bytes, memory);
  }

  void Attach(Listener& listener) override {
    listener_ = &listener;
    inner_->Attach(from_inner_);
  }

  // Every rank of the job makes the same exchanges, whatever its own host can do.
  absl::Status PrepareFor(const std::shared_ptr<const Gpu>& gpu) override {
    RETURN_IF_ERROR(inner_->PrepareFor(gpu));
    const bool can = host_.size() > 1 && LoadNccl().ok();
    ASSIGN_OR_RETURN(const std::vector<std::string> gpus,
                     GatherInHost(can ? gpu->description() : ""));
    const std::set distinct(gpus.begin(), gpus.end());
    const int workers = static_cast<int>(host_.size());
    if (distinct.size() < host_.size() || distinct.contains("")) {
      RETURN_IF_ERROR(wiring_.start_shard(workers, nullptr).status());
      return GatherInHost("").status();
    }

    thread_ = std::make_unique<ProgressThread>();
    const ShardServer::Sink give_turn = [this](const ChunkHeader& header, const Buffer& answer) {
      thread_->Post([=, this] { GiveTurn(header, answer); });
    };
    ASSIGN_OR_RETURN(HostShards shards,
                     wiring_.start_shard(workers, own_ == 0 ? give_turn : nullptr));
    turn_shard_ = shards.own.get();
    turns_ =
        std::make_unique<PsBackend>(options_, PsWiring{.rank = own_,
                                                       .job_rank = wiring_.rank,
                                                       .pushers = workers,
                                                       .targets = {shards.targets[host_.front()]},
                                                       .access = wiring_.access,
                                                       .own_shard = std::move(shards.own),
                                                       .shard_name = "this host's worker"});
    turns_->Attach(from_turns_);
    const auto share = [this](const std::string& bytes) -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(const std::vector<std::string> all, GatherInHost(bytes));
      return all.front();
    };
    nccl_ = MakeNcclCollective(
        {own_, workers, share, std::bind_front(&Member::health, wiring_.member), options_.timeout});
    RETURN_IF_ERROR(nccl_->PrepareFor(gpu, policy(Memory::kCuda).chunk_bytes));
    thread_->Post([this] { thread_->Add(*this); });
    *wiring_.on_gpus = true;
    return absl::OkStatus();
  }

  void Start(std::vector<Chunk> chunks) override {
    if (!*wiring_.on_gpus || chunks.front().memory == Memory::kHost)
      return inner_->Start(std::move(chunks));
    thread_->Post([this, chunks = std::move(chunks)]() mutable {
      for (Chunk& chunk : chunks) {
        const ChunkId id = chunk.header.id;
        AskForTurn(trips_[id] = {std::move(chunk)});
      }
    });
  }

  void Abort() override {
    inner_->Abort();
    if (!*wiring_.on_gpus) return;
    turns_->Abort();
    thread_->Post([this] { Stop(); });
  }

 private:
  struct Trip {
    Chunk chunk;
    bool summed = false;
    Traffic outside;
    std::shared_ptr<int64_t> turn = std::make_shared<int64_t>();
  };

  absl::StatusOr<std::vector<std::string>> GatherInHost(const std::string& own) const {
    ASSIGN_OR_RETURN(std::vector<std::string> all, wiring_.member->Gather(own));
    all.resize(wiring_.topology.workers());
    std::vector<std::string> ours;
    ours.reserve(host_.size());
    for (const int rank : host_) ours.push_back(all[rank]);
    return ours;
  }

  // These two come on any thread.
  void OnInnerDone(ChunkId id, Traffic traffic) {
    if (!*wiring_.on_gpus) return listener_->OnChunkDone(id, traffic);
    thread_->Post([=, this] { ShareOut(id, traffic); });
  }
  void OnTurn(ChunkId id, Traffic /*traffic*/) {
    thread_->Post([=, this] { LaunchWhatIsDue(id); });
  }

  void AskForTurn(const Trip& trip) { turns_->Start({TokenFor(trip.chunk.header, trip.turn)}); }

  void GiveTurn(const ChunkHeader& header, const Buffer& answer) {
    if (stopped_) return;
    const int64_t turn = turns_given_++;
    std::memcpy(answer.data.data(), &turn, sizeof(turn));
    turn_shard_->Distribute(header, answer);
  }

  // Answers do not come in turn: an urgent one overtakes on its way.
  void LaunchWhatIsDue(ChunkId answered) {
    if (stopped_) return;
    by_turn_[*trips_.at(answered).turn] = answered;
    while (const auto due = by_turn_.extract(turns_taken_)) {
      ++turns_taken_;
      Launch(due.mapped());
    }
  }

  void Launch(ChunkId id) {
    if (stopped_) return;
    Trip& trip = trips_.at(id);
    if (trip.chunk.header.op == Op::kBitOr || IsHalf(trip.chunk.part_type)) {
      return inner_->Start({std::move(trips_.extract(id).mapped().chunk)});
    }
    listener_->OnChunkMoving(id);
    ++collectives_;
    StopOnError(nccl_->Launch(trip.summed ? ForNccl(trip.chunk, Op::kBitOr, DelegateOf(trip))
                                          : ForNccl(trip.chunk, Op::kSum)));
  }

  Activity Poll() override {
    if (stopped_ || collectives_ == 0) return Activity::kIdle;
    const absl::StatusOr<std::vector<ChunkId>> ended = nccl_->Poll();
    StopOnError(ended.status());
    if (!ended.ok() || ended->empty()) return Activity::kWaitingBesideGpu;
    for (const ChunkId id : *ended) OnCollectiveEnded(id);
    return Activity::kAdvanced;
  }

  void OnCollectiveEnded(ChunkId id) {
    --collectives_;
    Trip& trip = trips_.at(id);
    if (std::exchange(trip.summed, true)) {
      const int64_t bytes = trip.chunk.header.bytes;
      const Traffic traffic = {bytes + trip.outside.bytes_sent,
                               bytes + trip.outside.bytes_received};
      trips_.erase(id);
      return listener_->OnChunkDone(id, traffic);
    }
    if (DelegateOf(trip) != own_) return ShareOut(id, {});
    Chunk sum = trip.chunk;
    sum.holds_host_sum = true;
    inner_->Start({std::move(sum)});
  }

  void ShareOut(ChunkId id, Traffic outside) {
    if (stopped_) return;
    const auto trip = trips_.find(id);
    if (trip == trips_.end()) return listener_->OnChunkDone(id, outside);
    trip->second.outside = outside;
    AskForTurn(trip->second);
  }

  int DelegateOf(const Trip& trip) const { return wiring_.delegates[trip.chunk.owner]; }

  void StopOnError(const absl::Status& status) {
    if (status.ok()) return;
    Stop();
    listener_->OnBackendError(status);
  }

  void Stop() {
    if (!std::exchange(stopped_, true) && nccl_ != nullptr) nccl_->Abort();
  }

  const Options options_;
  const GpuHostSumWiring wiring_;
  const Topology::Host& host_;
  const int own_;  // Our place in it.
  Listener* listener_ = nullptr;
  Hop from_inner_{listener_, std::bind_front(&GpuHostSum::OnInnerDone, this)};
  Hop from_turns_{listener_, std::bind_front(&GpuHostSum::OnTurn, this)};
  std::unique_ptr<Backend> inner_;

  absl::flat_hash_map<ChunkId, Trip> trips_;
  std::map<int64_t, ChunkId> by_turn_;
  int64_t turns_given_ = 0;
  int64_t turns_taken_ = 0;
  int64_t collectives_ = 0;  // Launched, and not ended.
  bool stopped_ = false;

  // `wiring_.on_gpus` is set once these are.
  ShardServer* turn_shard_ = nullptr;  // At the host's first worker.
  std::unique_ptr<PsBackend> turns_;
  std::unique_ptr<Collective> nccl_;
  std::unique_ptr<ProgressThread> thread_;
};

}  // namespace

std::unique_ptr<Backend> SumOnGpusFirst(const Options& options, GpuHostSumWiring wiring,
                                        std::unique_ptr<Backend> inner) {
  return std::make_unique<GpuHostSum>(options, std::move(wiring), std::move(inner));
}

}  // namespace gradsync
