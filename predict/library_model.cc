#include <algorithm>
#include <optional>
#include <vector>

#include "core/scheduler.h"
#include "predict/backend_model.h"

namespace gradsync::predict {
namespace {

class LibraryModel final : public BackendModel {
 public:
  LibraryModel(const ModelContext& context, bool nccl)
      : BackendModel(context),
        nccl_(nccl),
        scheduler_(context_.pacing.window_bytes),
        ready_(context_.plan.chunks.size()) {
    const int ranks = context_.job.workers;
    copies_ = 2.0 * (ranks - 1) / ranks;
    for (int rank = 0; rank < ranks; ++rank) {
      const Path path = fabric().PathBetween(rank, (rank + 1) % ranks);
      latency_seconds_ += copies_ * path.latency_seconds;
      for (const Path::Hop& hop : path.hops) {
        if (hop.seconds_per_byte >= slowest_.seconds_per_byte) slowest_ = hop;
      }
      cpu_cost_ = path.sender;
    }
    slowest_.seconds_per_byte /= nccl ? kNcclEfficiency : kMpiEfficiency;
  }

  int workers() const override { return std::min(context_.job.workers, context_.most_workers); }
  bool TakesGpuMemory() const override { return nccl_; }

  void Start(int /*worker*/, std::span<const int> chunks, uint32_t /*round*/) override {
    for (const int chunk : chunks) {
      if (++ready_[chunk] < workers()) continue;
      ready_[chunk] = 0;
      scheduler_.Enqueue({0, static_cast<uint32_t>(chunk)}, context_.plan.chunks[chunk].bytes);
    }
    LaunchWhatFits();
  }

 private:
  void LaunchWhatFits() {
    const double now = context_.clock.now();
    while (const std::optional<ChunkId> id = scheduler_.Next()) {
      const int64_t bytes = context_.plan.chunks[id->index].bytes;
      const double sent = copies_ * static_cast<double>(bytes);
      double end = slowest_.link->Reserve(now, sent * slowest_.seconds_per_byte).end;
      for (int worker = 0; worker < workers(); ++worker) {
        Process& process = fabric().process(worker);
        process.bytes_sent += sent;
        if (!nccl_)
          end = std::max(end, process.Work(now, 2 * copies_ * cpu_cost_.SecondsFor(bytes)).end);
      }
      context_.clock.At(end + latency_seconds_, [this, id = *id] { Finish(id); });
    }
  }

  void Finish(ChunkId id) {
    if (scheduler_.Credit(id)) LaunchWhatFits();
    for (int worker = 0; worker < workers(); ++worker) {
      context_.on_done(worker, static_cast<int>(id.index));
    }
  }

  const bool nccl_;
  Scheduler scheduler_;
  std::vector<int> ready_;  // By chunk: the workers that have it.
  double copies_ = 0;       // How many times each link carries a chunk.
  double latency_seconds_ = 0;
  Path::Hop slowest_ = {nullptr, 0};
  CpuCost cpu_cost_;
};

}  // namespace

std::unique_ptr<BackendModel> MakeLibraryModel(const ModelContext& context, bool nccl) {
  return std::make_unique<LibraryModel>(context, nccl);
}

}  // namespace gradsync::predict
