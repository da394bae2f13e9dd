#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "allreduce/relay.h"
#include "predict/backend_model.h"
#include "transport/progress_thread.h"

namespace gradsync::predict {
namespace {

// The polling thread doubles its sleep while nothing arrives. So a message that comes after a pause
// waits for about this share of the pause, and for at most half of the longest sleep.
constexpr double kNapShareOfPause = 0.44;

// A chunk that is crossing skipped hops checks this often whether the receiver still sleeps.
constexpr double kRecheckSeconds = 2e-3;

int DivideUp(int a, int b) { return (a + b - 1) / b; }

// Describes the routes of one chunk.
struct RouteStats {
  Multiplicity::End loads = {0, 0, 0};  // The mean copies through each process, host and rack.
  // The longest path to its owner and back.
  double hops = 0;
  double seconds = 0;
  double seconds_per_byte = 0;
};

RouteStats RouteStatsOf(Fabric& fabric, RouteFunction find_route) {
  const int workers = fabric.topology().workers();
  std::vector<Route> routes(workers);
  for (int rank = 0; rank < workers; ++rank) routes[rank] = find_route(fabric.topology(), rank, 0);

  RouteStats stats;
  for (int rank = 0; rank < workers; ++rank) {
    for (const int other : {routes[rank].partial_to, routes[rank].result_from}) {
      if (other == Route::kNobody) continue;
      stats.loads.process += 1.0 / workers;
      if (fabric.HostOf(rank) != fabric.HostOf(other)) stats.loads.host += 1.0 / fabric.hosts();
      if (fabric.RackOf(rank) != fabric.RackOf(other)) stats.loads.rack += 1.0 / fabric.racks();
    }
  }
  for (const auto toward_owner : {&Route::partial_to, &Route::result_from}) {
    std::vector<int> depths(workers, -1);
    const std::function<int(int)> depth = [&](int rank) {
      const int next = routes[rank].*toward_owner;
      if (depths[rank] < 0) depths[rank] = next == Route::kNobody ? 0 : 1 + depth(next);
      return depths[rank];
    };
    int rank = std::ranges::max(fabric.topology().order(), {}, depth);
    for (; rank != 0; rank = routes[rank].*toward_owner) {
      const Path path = fabric.PathBetween(rank, routes[rank].*toward_owner);
      // Writing overlaps the wire, and reading follows it.
      double slowest = path.sender.seconds_per_byte;
      for (const Path::Hop& hop : path.hops) slowest = std::max(slowest, hop.seconds_per_byte);
      stats.hops += 1;
      stats.seconds += path.latency_seconds + path.sender.seconds_per_message +
                       path.receiver.seconds_per_message;
      stats.seconds_per_byte += slowest + path.receiver.seconds_per_byte;
    }
  }
  return stats;
}

// An allreduce is symmetric: what one rank does for one chunk, every rank does for some chunk. So a
// small cluster of the same shape predicts a large one, if its links carry as much and its chunks
// are delayed for the hops that it lacks.
//
// Returns the job on fewer racks, hosts and workers, with at least two of each if it had that many.
Job ScaledDown(const Job& job, int most_workers) {
  if (job.workers <= most_workers) return job;
  Job small = job;
  NetworkLayout& network = ClusterOf(small).network;
  const int per_host = std::min(network.workers_per_host.value_or(1), job.workers);
  const int hosts = DivideUp(job.workers, per_host);
  const int per_rack = std::min(network.hosts_per_rack.value_or(hosts), hosts);
  std::array sizes = {per_host, per_rack, DivideUp(hosts, per_rack)};
  while (sizes[0] * sizes[1] * sizes[2] > most_workers && std::ranges::max(sizes) > 2) {
    --*std::ranges::max_element(sizes);
  }
  small.workers = sizes[0] * sizes[1] * sizes[2];
  network.workers_per_host = sizes[0];
  network.hosts_per_rack = sizes[1];
  return small;
}

// What makes up for the ranks that a scaled-down cluster lacks.
struct ScaleCorrection {
  Multiplicity::End multiplicity;
  double skipped_hops = 0;  // After each simulated hop. They do not queue for any link.
  // The total time of those skipped hops.
  double seconds = 0;
  double seconds_per_byte = 0;
};

ScaleCorrection CorrectionFor(Fabric& scaled_down, Fabric& real, RouteFunction find_route) {
  if (scaled_down.processes() == real.processes()) return {};
  const RouteStats small = RouteStatsOf(scaled_down, find_route);
  const RouteStats large = RouteStatsOf(real, find_route);
  const auto ratio = [&](double Multiplicity::End::* part) {
    return small.loads.*part > 0 ? large.loads.*part / small.loads.*part : 1;
  };
  const auto each_hop = [&](double RouteStats::* total) {
    return std::max(0.0, large.*total - small.*total) / small.hops;
  };
  return {{ratio(&Multiplicity::End::process), ratio(&Multiplicity::End::host),
           ratio(&Multiplicity::End::rack)},
          each_hop(&RouteStats::hops),
          each_hop(&RouteStats::seconds),
          each_hop(&RouteStats::seconds_per_byte)};
}

class RelayModel final : public BackendModel {
 public:
  RelayModel(const ModelContext& context, RouteFunction find_route)
      : BackendModel(context),
        clock_(context_.clock),
        fabric_(ScaledDown(context_.job, context_.most_workers), context_.fabric.hardware()),
        correction_(CorrectionFor(fabric_, context_.fabric, find_route)),
        connections_(static_cast<size_t>(workers()) * workers()) {
    ChunkPlan plan = context_.plan;
    if (workers() != context_.job.workers) AssignOwners(plan, workers(), /*first_owner=*/0);
    for (const PlannedChunk& chunk : plan.chunks) owners_.push_back(chunk.owner);
    for (int rank = 0; rank < workers(); ++rank) {
      ranks_.push_back(std::make_unique<Rank>(*this, rank, find_route));
    }
  }

  int workers() const override { return fabric_.processes(); }
  Fabric& fabric() override { return fabric_; }

  void Start(int worker, std::span<const int> chunks, uint32_t round) override {
    for (const int chunk : chunks) {
      // An error in a relay leaves the step unfinished, which the simulation reports.
      ranks_[worker]->relay.Start({HeaderOf(chunk, round), owners_[chunk]}).IgnoreError();
    }
  }

 private:
  struct Rank final : Sender {
    Rank(RelayModel& parent, int index, RouteFunction find_route)
        : model(parent),
          rank(index),
          relay({.rank = rank,
                 .workers = model.workers(),
                 .window_bytes = model.context_.pacing.window_bytes,
                 .sender = this,
                 .on_done = [this](ChunkId id, Traffic) { model.Finish(rank, id); },
                 .headers_only = true},
                std::bind_front(find_route, std::cref(model.fabric_.topology()), rank)) {}

    void Send(int peer, const Envelope& envelope, std::span<const std::byte>) override {
      const bool has_payload = envelope.kind <= Relay::kResult;
      if (!has_payload && model.skips_hops()) return;
      model.Between(rank, peer)
          .Send({static_cast<int32_t>(envelope.chunk.id.index),
                 has_payload ? static_cast<int32_t>(envelope.chunk.bytes) : 0, envelope.chunk.round,
                 envelope.kind});
    }

    RelayModel& model;
    const int rank;
    Relay relay;
  };

  // A message at its receiver.
  struct Delivery {
    int from;
    int to;
    Message message;
  };

  bool skips_hops() const { return correction_.skipped_hops > 0; }

  ChunkHeader HeaderOf(int chunk, uint32_t round) const {
    return {.id = {0, static_cast<uint32_t>(chunk)},
            .round = round,
            .bytes = context_.plan.chunks[chunk].bytes};
  }

  Connection& Between(int from, int to) {
    std::unique_ptr<Connection>& connection = connections_[from * workers() + to];
    if (connection == nullptr) {
      connection = std::make_unique<Connection>(
          clock_,
          fabric_.PathBetween(from, to, {correction_.multiplicity, correction_.multiplicity}),
          [this, from, to](const Message& message) { Arrive({from, to, message}); });
    }
    return *connection;
  }

  double LongestPollDelay(int rank) {
    const Hardware& hardware = fabric_.hardware();
    const bool blocked = fabric_.process(rank).blocked;
    if (hardware.gpus) return absl::ToDoubleSeconds(kShortestNap) / 2;
    if (blocked && hardware.spins) return 0;
    return absl::ToDoubleSeconds(blocked ? kLongestNapWhileBlocked : kLongestNapWhileComputing) / 2;
  }

  void Arrive(const Delivery& delivery) {
    const double pause = clock_.now() - fabric_.process(delivery.to).cpu.free_at();
    const double nap =
        pause <= 0 ? 0
                   : std::min(absl::ToDoubleSeconds(kShortestNap) / 2 + kNapShareOfPause * pause,
                              LongestPollDelay(delivery.to));
    const double read =
        Between(delivery.from, delivery.to).ChargeReceiver(delivery.message, clock_.now() + nap);
    clock_.At(read, [this, delivery, nap] {
      const Message& message = delivery.message;
      if (message.bytes == 0 || !skips_hops()) return Deliver(delivery);
      // The first of the skipped ranks gives the credit.
      Between(delivery.to, delivery.from).Send({message.chunk, 0, message.round, Relay::kCredit});
      CrossSkippedHops(delivery, correction_.skipped_hops, nap);
    });
  }

  void CrossSkippedHops(const Delivery& delivery, double hops, double nap) {
    if (hops <= 0) return Deliver(delivery);
    nap = std::min(nap, LongestPollDelay(delivery.to));
    const double each =
        nap + (correction_.seconds + correction_.seconds_per_byte * delivery.message.bytes) /
                  correction_.skipped_hops;
    const double passed = nap * hops > kRecheckSeconds ? kRecheckSeconds / nap : hops;
    clock_.At(clock_.now() + passed * each, [this, delivery, left = hops - passed, nap] {
      CrossSkippedHops(delivery, left, nap);
    });
  }

  void Deliver(const Delivery& delivery) {
    const Message& message = delivery.message;
    const Envelope envelope = {HeaderOf(message.chunk, message.round), 0, message.kind};
    Relay& relay = ranks_[delivery.to]->relay;
    if (message.bytes > 0 && !relay.Place(delivery.from, envelope).ok()) return;
    relay.Receive(delivery.from, envelope).IgnoreError();
  }

  // A listener must not call its relay.
  void Finish(int rank, ChunkId id) {
    clock_.At(clock_.now(),
              [this, rank, id] { context_.on_done(rank, static_cast<int>(id.index)); });
  }

  Clock& clock_;
  Fabric fabric_;
  const ScaleCorrection correction_;
  std::vector<int> owners_;  // By chunk.
  std::vector<std::unique_ptr<Rank>> ranks_;
  std::vector<std::unique_ptr<Connection>> connections_;
};

}  // namespace

std::unique_ptr<BackendModel> MakeRelayModel(const ModelContext& context,
                                             RouteFunction find_route) {
  return std::make_unique<RelayModel>(context, find_route);
}

}  // namespace gradsync::predict
