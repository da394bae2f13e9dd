#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "predict/backend_model.h"
#include "ps/client.h"

namespace gradsync::predict {
namespace {

// With fewer hosts, each message would stand for so many that it blocks a shard's link for too
// long.
constexpr size_t kFewestSampledHosts = 4;

// A worker's stream to one shard. A real SendWindow decides what the worker sends. The shard sends
// the most urgent of its results first, as ShardServer does.
class StreamModel {
 public:
  using Handler = std::function<void(int chunk)>;

  // `paths` lead to the shard and back. Without them, the shard is in the worker's process.
  StreamModel(const ModelContext& context, SendWindow window,
              std::optional<std::pair<Path, Path>> paths, Handler on_pushed, Handler on_result)
      : context_(context),
        window_(std::move(window)),
        pushes_{std::move(on_pushed),
                [this] {
                  window_.OnWritten();
                  PushWhatFits();
                }},
        results_{[this, then = std::move(on_result)](int chunk) {
                   if (window_.OnResult(IdOf(chunk))) then(chunk);
                   PushWhatFits();
                 },
                 [this] { AnswerWhatFits(); }} {
    if (!paths) return;
    Connect(pushes_, std::move(paths->first));
    Connect(results_, std::move(paths->second));
  }

  void Push(int chunk) {
    window_.Enqueue(IdOf(chunk), context_.plan.chunks[chunk].bytes);
    PushWhatFits();
  }

  void Answer(int chunk) {
    outbox_.push(chunk);
    AnswerWhatFits();
  }

 private:
  struct Direction {
    bool HasRoom() { return !connection || connection->HasRoom(on_room); }

    Handler on_delivered;
    std::function<void()> on_room;
    std::optional<Connection> connection;
  };

  static ChunkId IdOf(int chunk) { return {0, static_cast<uint32_t>(chunk)}; }

  void Connect(Direction& direction, Path path) {
    direction.connection.emplace(context_.clock, std::move(path), [&](const Message& message) {
      Deliver(direction, message.chunk,
              direction.connection->ChargeReceiver(message, context_.clock.now()));
    });
  }

  void PushWhatFits() {
    while (const std::optional<ChunkId> id = window_.Next()) {
      Send(pushes_, static_cast<int>(id->index));
      if (pushes_.HasRoom()) window_.OnWritten();
    }
  }

  void AnswerWhatFits() {
    for (; !outbox_.empty() && results_.HasRoom(); outbox_.pop()) Send(results_, outbox_.top());
  }

  void Send(Direction& direction, int chunk) {
    if (!direction.connection) return Deliver(direction, chunk, context_.clock.now());
    direction.connection->Send({chunk, static_cast<int32_t>(context_.plan.chunks[chunk].bytes)});
  }

  void Deliver(Direction& direction, int chunk, double time) {
    context_.clock.At(time, [&direction, chunk] { direction.on_delivered(chunk); });
  }

  const ModelContext& context_;
  SendWindow window_;
  std::priority_queue<int, std::vector<int>, std::greater<>> outbox_;  // The shard's results.
  Direction pushes_;
  Direction results_;
};

// Returns `wanted` entries of a list, evenly spaced from its first.
template <typename T>
std::vector<const T*> EvenSample(const std::vector<T>& all, size_t wanted) {
  std::vector<const T*> some(std::min(wanted, all.size()));
  for (size_t i = 0; i < some.size(); ++i) some[i] = &all[i * all.size() / some.size()];
  return some;
}

// With two racks, and two hosts in each, every kind of link still has traffic.
std::vector<const Topology::Host*> SampleHosts(const Topology& topology, int most_workers) {
  const size_t wanted =
      std::max<size_t>(kFewestSampledHosts, most_workers / topology.HostOf(0).size());
  const bool all =
      topology.workers() <= most_workers || std::cmp_less_equal(topology.hosts(), wanted);
  const auto racks = EvenSample(
      topology.racks(), all ? topology.racks().size() : std::max<size_t>(2, std::sqrt(wanted)));
  std::vector<const Topology::Host*> hosts;
  for (const Topology::Rack* rack : racks) {
    const size_t each = all ? rack->size() : std::max<size_t>(2, wanted / racks.size());
    for (const Topology::Host* host : EvenSample(*rack, each)) hosts.push_back(host);
  }
  return hosts;
}

class PsModel final : public BackendModel {
 public:
  explicit PsModel(const ModelContext& context)
      : BackendModel(context),
        fabric_(context_.fabric),
        servers_(fabric_.processes() - context_.job.workers),
        shards_(servers_ > 0 ? servers_ : context_.job.workers),
        pushes_(context_.plan.chunks.size()),
        in_host_(fabric_.hosts()),
        in_rack_(fabric_.racks()) {
    const Topology& topology = fabric_.topology();
    sums_in_hosts_ = SumsWithinHosts({.workers = topology.workers(),
                                      .worker_hosts = topology.hosts(),
                                      .shard_on_another_host = servers_ > 0});
    for (const Topology::Rack& rack : topology.racks()) {
      for (const Topology::Host& host : rack) Count(host.front(), &HostCount::real);
    }
    for (const Topology::Host* host : SampleHosts(topology, context_.most_workers)) AddHost(*host);
    AssignCores();
  }

  int workers() const override { return static_cast<int>(workers_.size()); }
  int ProcessOf(int worker) const override { return workers_[worker].rank; }
  bool TakesGpuMemory() const override { return sums_in_hosts_; }

  void Start(int worker, std::span<const int> chunks, uint32_t /*round*/) override {
    Pusher& pusher = pushers_[workers_[worker].pusher];
    const ShardFanOut fan_out = FanOutOf(worker);
    std::vector<int> order(chunks.begin(), chunks.end());
    std::ranges::stable_sort(order, {}, [&](int chunk) { return fan_out.TurnOf(ShardOf(chunk)); });
    for (const int chunk : order) {
      (pusher.group.size() > 1 ? ToDelegate(worker, DelegateOf(pusher, ShardOf(chunk)))
                               : ToShard(pusher, ShardOf(chunk)))
          .Push(chunk);
    }
  }

 private:
  // How many of the workers' hosts there are in some part of the cluster.
  struct HostCount {
    double real = 0;
    double sampled = 0;
  };
  // The workers whose copies of a chunk reach its shard as one sum.
  struct Pusher {
    int first = 0;
    HostGroup group;
    std::vector<int> copies;                            // By chunk: how many its delegate has.
    std::vector<std::unique_ptr<StreamModel>> streams;  // By shard.
  };
  struct Worker {
    int rank = 0;
    int pusher = 0;
    std::vector<std::unique_ptr<StreamModel>> streams;  // By the delegate's local rank.
  };

  int ShardOf(int chunk) const { return context_.plan.chunks[chunk].owner; }
  int ProcessOfShard(int shard) const {
    return servers_ > 0 ? context_.job.workers + shard : shard;
  }

  void Count(int rank, double HostCount::* field) {
    for (HostCount* count :
         {&all_, &in_host_[fabric_.HostOf(rank)], &in_rack_[fabric_.RackOf(rank)]})
      ++(count->*field);
  }

  void AddHost(const Topology::Host& host) {
    Count(host.front(), &HostCount::sampled);
    const int size = sums_in_hosts_ ? static_cast<int>(host.size()) : 1;
    for (int i = 0; i < std::ssize(host); ++i) {
      if (i % size == 0) {
        pushers_.push_back({workers(),
                            sums_in_hosts_
                                ? HostGroup(fabric_.topology(), host[i], shards_, servers_ == 0)
                                : HostGroup(shards_),
                            std::vector<int>(pushes_.size())});
        pushers_.back().streams.resize(shards_);
      }
      workers_.push_back({host[i], static_cast<int>(pushers_.size()) - 1});
      workers_.back().streams.resize(size);
    }
  }

  // One thread at a time serves a stream, so a process uses at most one core for each.
  void AssignCores() {
    const Topology& topology = fabric_.topology();
    const int pushers = sums_in_hosts_ ? topology.hosts() : topology.workers();
    const int neighbours = sums_in_hosts_ ? static_cast<int>(topology.HostOf(0).size()) - 1 : 0;
    const int streams = 2 * neighbours + (servers_ > 0 ? servers_ : 2 * (pushers - 1));
    const Hardware& hardware = fabric_.hardware();
    for (int index = 0; index < fabric_.processes(); ++index) {
      fabric_.process(index).cores = index < topology.workers()
                                         ? std::clamp(streams, 1, hardware.worker_cores)
                                         : std::min(pushers, hardware.server_cores);
    }
  }

  static int DelegateOf(const Pusher& pusher, int shard) {
    return pusher.first + pusher.group.delegates()[shard];
  }

  ShardFanOut FanOutOf(int worker) const {
    const Pusher& pusher = pushers_[workers_[worker].pusher];
    return pusher.group.ToShards(context_.pacing, worker - pusher.first, ProcessOf(worker));
  }

  // The hosts inside a rack share its uplink. All hosts outside a shard's host, or outside its
  // rack, share the link into it.
  Multiplicity MultiplicityOf(int rank, int shard) const {
    if (fabric_.HostOf(rank) == fabric_.HostOf(shard)) return {};
    const auto outside = [&](const HostCount& count) {
      return (all_.real - count.real) / std::max(1.0, all_.sampled - count.sampled);
    };
    const HostCount& rack = in_rack_[fabric_.RackOf(rank)];
    const double others = outside(in_host_[fabric_.HostOf(shard)]);
    return {.from = {.rack = rack.real / rack.sampled},
            .to = {others, others, outside(in_rack_[fabric_.RackOf(shard)])}};
  }

  std::optional<std::pair<Path, Path>> PathsBetween(int rank, int other) {
    if (rank == other) return std::nullopt;
    const Multiplicity multiplicity = MultiplicityOf(rank, other);
    return std::pair(fabric_.PathBetween(rank, other, multiplicity),
                     fabric_.PathBetween(other, rank, {multiplicity.to, multiplicity.from}));
  }

  StreamModel& ToDelegate(int worker, int delegate) {
    Pusher& pusher = pushers_[workers_[worker].pusher];
    std::unique_ptr<StreamModel>& stream = workers_[worker].streams[delegate - pusher.first];
    if (stream != nullptr) return *stream;
    auto paths = PathsBetween(ProcessOf(worker), ProcessOf(delegate));
    // Between GPUs, NCCL does this without the CPUs.
    if (paths && fabric_.hardware().gpus) {
      for (Path* path : {&paths->first, &paths->second}) {
        path->sender = {path->sender.process};
        path->receiver = {path->receiver.process};
      }
    }
    const auto add = [this, &pusher](int chunk) {
      if (++pusher.copies[chunk] < pusher.group.size()) return;
      pusher.copies[chunk] = 0;
      ToShard(pusher, ShardOf(chunk)).Push(chunk);
    };
    stream = std::make_unique<StreamModel>(
        context_, pusher.group.ToDelegates(context_.pacing, worker - pusher.first).NewWindow(),
        std::move(paths), add, [this, worker](int chunk) { context_.on_done(worker, chunk); });
    return *stream;
  }

  StreamModel& ToShard(Pusher& pusher, int shard) {
    std::unique_ptr<StreamModel>& stream = pusher.streams[shard];
    if (stream != nullptr) return *stream;
    const int delegate = DelegateOf(pusher, shard);
    const int rank = ProcessOf(delegate);
    auto paths = PathsBetween(rank, ProcessOfShard(shard));
    if (const Hardware& hardware = fabric_.hardware(); paths && hardware.gpus && sums_in_hosts_) {
      auto& there = paths->first.hops;
      there.insert(there.begin(), {&fabric_.download(rank), hardware.pcie});
      paths->second.hops.push_back({&fabric_.upload(rank), hardware.pcie});
    }
    const auto on_result = [this, &pusher, delegate](int chunk) {
      if (pusher.group.size() == 1) return context_.on_done(delegate, chunk);
      for (int i = 0; i < pusher.group.size(); ++i)
        ToDelegate(pusher.first + i, delegate).Answer(chunk);
    };
    stream = std::make_unique<StreamModel>(
        context_, FanOutOf(delegate).NewWindow(), std::move(paths),
        [this](int chunk) { AddAtShard(chunk); }, on_result);
    return *stream;
  }

  void AddAtShard(int chunk) {
    if (++pushes_[chunk] < std::ssize(pushers_)) return;
    pushes_[chunk] = 0;
    for (Pusher& pusher : pushers_) ToShard(pusher, ShardOf(chunk)).Answer(chunk);
  }

  Fabric& fabric_;
  const int servers_;
  const int shards_;
  bool sums_in_hosts_ = false;
  std::vector<int> pushes_;  // By chunk: how many sums its shard has.
  std::vector<Worker> workers_;
  std::vector<Pusher> pushers_;
  HostCount all_;
  std::vector<HostCount> in_host_;
  std::vector<HostCount> in_rack_;
};

}  // namespace

std::unique_ptr<BackendModel> MakePsModel(const ModelContext& context) {
  return std::make_unique<PsModel>(context);
}

}  // namespace gradsync::predict
