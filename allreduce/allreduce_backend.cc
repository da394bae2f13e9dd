#include "allreduce/allreduce_backend.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "allreduce/relay.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

struct AlgorithmInfo {
  Algorithm algorithm;
  std::string_view name;
  Pacing pacing;
  // It is either the relay's, or a library's.
  RouteFunction route = nullptr;
  std::unique_ptr<Collective> AllreduceWiring::* collective = nullptr;
};

std::unique_ptr<Protocol> MakeProtocol(const AlgorithmInfo& info, ProtocolContext context,
                                       AllreduceWiring& wiring) {
  if (info.route == nullptr) {
    return std::make_unique<Sequencer>(std::move(context), std::move(wiring.*info.collective));
  }
  return std::make_unique<Relay>(std::move(context), [&wiring, route = info.route](int owner) {
    return wiring.fixed_tree ? *wiring.fixed_tree : route(wiring.topology, wiring.rank, owner);
  });
}

// Smaller chunks cost more messages, and larger ones leave the cache before they are added. The
// window covers the wait for credit; any more only stands in an urgent chunk's way.
constexpr Pacing kRelayPacing = {1 << 20, 2 << 20};

// An algorithm's place here is its channel on the wire.
constexpr auto kAlgorithms = std::to_array<AlgorithmInfo>({
    {Algorithm::kRing, "ring", kRelayPacing, RingRoute},
    {Algorithm::kMultiring, "multiring", kRelayPacing, MultiringRoute},
    {Algorithm::kTree, "tree", kRelayPacing, TreeRoute},
    // The library cuts each chunk again, and each costs a round trip to the sequencer.
    {Algorithm::kMpi, "mpi", {4 << 20, 16 << 20}, nullptr, &AllreduceWiring::collective},
    // NCCL needs tens of MiB to reach its rate. Two chunks keep its stream from running dry.
    {Algorithm::kNccl, "nccl", {64 << 20, 128 << 20}, nullptr, &AllreduceWiring::gpu_collective},
});

// NVLink needs more still, and is so fast that no urgent chunk waits long behind one.
constexpr Pacing kNcclWithinHost = {256 << 20, 512 << 20};

uint32_t ChannelOf(Algorithm algorithm) {
  return std::ranges::find(kAlgorithms, algorithm, &AlgorithmInfo::algorithm) - kAlgorithms.begin();
}

// The thread around the protocols. Below the public methods, everything runs on that thread.
class AllreduceBackend final : public Backend, private Poller, private Receiver {
 public:
  AllreduceBackend(Options options, AllreduceWiring wiring)
      : options_(std::move(options)),
        wiring_(std::move(wiring)),
        nccl_(wiring_.gpu_collective.get()) {
    for (uint32_t channel = 0; channel < kAlgorithms.size(); ++channel) {
      const AlgorithmInfo& info = kAlgorithms[channel];
      if (!Chooses() && options_.algorithm != info.algorithm) continue;
      if (info.algorithm == Algorithm::kMpi && wiring_.collective == nullptr) continue;
      protocols_[channel] =
          MakeProtocol(info,
                       {.rank = wiring_.rank,
                        .workers = wiring_.topology.workers(),
                        .channel = channel,
                        .window_bytes = PacingOn(channel).window_bytes,
                        .sender = wiring_.messenger.get(),
                        .on_done = [this](ChunkId id, Traffic traffic) { OnDone(id, traffic); },
                        .on_moving = [this](ChunkId id) { listener_->OnChunkMoving(id); }},
                       wiring_);
    }
  }

  ~AllreduceBackend() override {
    wiring_.thread->Call([this] {
      wiring_.thread->Remove(*this);
      wiring_.messenger.reset();
      wiring_.collective.reset();
      wiring_.gpu_collective.reset();
      protocols_ = {};
    });
  }

  ChunkPolicy policy(Memory memory) const override {
    const int64_t chunk_bytes = PacingOn(ChannelFor(kMaxChunkBytes, memory)).chunk_bytes;
    if (TakesParts(memory)) return {.chunk_bytes = chunk_bytes, .pipelines_itself = true};
    return {chunk_bytes, wiring_.topology.workers()};
  }

  bool TakesParts(Memory memory) const override { return memory == Memory::kCuda && Chooses(); }

  GpuWork gpu_work() const override { return Chooses() ? GpuWork::kOnStream : GpuWork::kOnHost; }

  std::string_view AlgorithmFor(int64_t group_bytes, Memory memory) const override {
    return kAlgorithms[ChannelFor(group_bytes, memory)].name;
  }

  absl::Status PrepareFor(const std::shared_ptr<const Gpu>& gpu) override {
    beside_gpu_ = true;
    if (!TakesParts(Memory::kCuda)) return absl::OkStatus();
    return nccl_->PrepareFor(gpu, policy(Memory::kCuda).chunk_bytes);
  }

  std::shared_ptr<WaitObserver> wait_observer() const override { return wiring_.thread; }

  void Attach(Listener& listener) override {
    listener_ = &listener;
    wiring_.thread->Post([this] { wiring_.thread->Add(*this); });
  }

  void Start(std::vector<Chunk> chunks) override {
    wiring_.thread->Post([this, chunks = std::move(chunks)]() mutable {
      for (Chunk& chunk : chunks) {
        if (stopped_) return;
        ++chunks_in_flight_;
        Protocol& protocol = *protocols_[ChannelFor(chunk.group_bytes, chunk.memory)];
        StopOnError(protocol.Start(std::move(chunk)));
      }
    });
  }

  void Abort() override {
    wiring_.thread->Post([this] { Stop(); });
  }

 private:
  bool Chooses() const {
    return options_.algorithm == Algorithm::kAuto || options_.algorithm == Algorithm::kNccl;
  }

  Pacing PacingOn(uint32_t channel) const {
    return PacingOf(kAlgorithms[channel].algorithm, wiring_.topology, options_.transport)
        .For(options_, wiring_.shrink);
  }

  uint32_t ChannelFor(int64_t group_bytes, Memory memory) const {
    if (TakesParts(memory)) return ChannelOf(Algorithm::kNccl);
    return ChannelOf(Chooses() ? ChooseAlgorithm(group_bytes * wiring_.shrink, wiring_.topology)
                               : options_.algorithm);
  }

  Activity Poll() override {
    if (stopped_) return Activity::kIdle;
    const absl::StatusOr<bool> advanced = Advance();
    StopOnError(advanced.status());
    if (stopped_) return Activity::kIdle;
    if (*advanced) return Activity::kAdvanced;
    if (chunks_in_flight_ == 0 && !wiring_.messenger->busy()) return Activity::kIdle;
    return beside_gpu_ ? Activity::kWaitingBesideGpu : Activity::kWaiting;
  }

  absl::StatusOr<bool> Advance() {
    ASSIGN_OR_RETURN(bool advanced, wiring_.messenger->Poll(*this));
    for (const std::unique_ptr<Protocol>& protocol : protocols_) {
      if (protocol == nullptr) continue;
      ASSIGN_OR_RETURN(const bool this_advanced, protocol->Poll());
      advanced |= this_advanced;
    }
    return advanced;
  }

  absl::StatusOr<std::span<std::byte>> Place(int peer, const Envelope& envelope) override {
    ASSIGN_OR_RETURN(Protocol* const protocol, ProtocolOf(peer, envelope));
    return protocol->Place(peer, envelope);
  }

  absl::Status Receive(int peer, const Envelope& envelope) override {
    ASSIGN_OR_RETURN(Protocol* const protocol, ProtocolOf(peer, envelope));
    return protocol->Receive(peer, envelope);
  }

  absl::StatusOr<Protocol*> ProtocolOf(int peer, const Envelope& envelope) const {
    if (envelope.channel < protocols_.size() && protocols_[envelope.channel] != nullptr) {
      return protocols_[envelope.channel].get();
    }
    return absl::InternalError(absl::StrCat("rank ", peer, " uses another algorithm"));
  }

  void OnDone(ChunkId id, Traffic traffic) {
    --chunks_in_flight_;
    listener_->OnChunkDone(id, traffic);
  }

  void StopOnError(const absl::Status& status) {
    if (status.ok()) return;
    Stop();
    listener_->OnBackendError(status);
  }

  void Stop() {
    if (std::exchange(stopped_, true)) return;
    wiring_.messenger->Abort();
    for (const std::unique_ptr<Protocol>& protocol : protocols_) {
      if (protocol != nullptr) protocol->Abort();
    }
  }

  const Options options_;
  AllreduceWiring wiring_;
  Collective* const nccl_;  // Its protocol owns it.
  std::atomic<bool> beside_gpu_ = false;
  Listener* listener_ = nullptr;
  std::array<std::unique_ptr<Protocol>, kAlgorithms.size()> protocols_;
  int64_t chunks_in_flight_ = 0;
  bool stopped_ = false;
};

}  // namespace

// A small group's time is its hops, of which the tree has the fewest. A large one's is its bytes on
// the slowest links.
Algorithm ChooseAlgorithm(int64_t group_bytes, const Topology& topology) {
  constexpr int64_t kBytesWorthAHop = 32 << 10;
  const int workers = topology.workers();
  const int hosts = topology.hosts();
  const int racks = static_cast<int>(topology.racks().size());
  const int ring_hops = (workers / hosts - 1) + (hosts / racks - 1) + (racks - 1);
  if (workers > 2 && group_bytes < ring_hops * kBytesWorthAHop) return Algorithm::kTree;
  const bool flat = hosts == 1 || (hosts == workers && racks == 1);
  return flat ? Algorithm::kRing : Algorithm::kMultiring;
}

Pacing PacingOf(Algorithm algorithm, const Topology& topology, Transport transport) {
  const bool nvlink =
      algorithm == Algorithm::kNccl && topology.hosts() == 1 && transport == Transport::kAuto;
  return nvlink ? kNcclWithinHost : kAlgorithms[ChannelOf(algorithm)].pacing;
}

RouteFunction RoutesOf(Algorithm algorithm) { return kAlgorithms[ChannelOf(algorithm)].route; }

std::set<int> PeersOf(const Topology& topology, int rank) {
  std::set<int> peers = {0};  // The sequencer.
  for (int owner = 0; owner < topology.workers(); ++owner) {
    if (rank == 0) peers.insert(owner);
    for (const auto find_route : {RingRoute, MultiringRoute, TreeRoute}) {
      const Route route = find_route(topology, rank, owner);
      peers.insert({route.partial_to, route.result_from});
      peers.insert(route.partials_from.begin(), route.partials_from.end());
      peers.insert(route.result_to.begin(), route.result_to.end());
    }
  }
  peers.erase(Route::kNobody);
  peers.erase(rank);
  return peers;
}

std::unique_ptr<Backend> MakeAllreduceBackend(const Options& options, AllreduceWiring wiring) {
  return std::make_unique<AllreduceBackend>(options, std::move(wiring));
}

}  // namespace gradsync
