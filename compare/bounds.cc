#include "compare/bounds.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "cluster/lab.h"
#include "cluster/rate.h"
#include "compare/plan.h"
#include "runtime/job_options.h"
#include "worker/profile.h"

namespace gradsync {

namespace {

// What lies behind one link: a host, or a rack.
struct Side {
  double senders = 0;  // Of copies that the shards add.
  double shards = 0;   // As a share of all.
};

// In tensors, for one of `sides` links whose sides have `senders` in all. A shard takes each
// sender's copy by itself. Allreduce can add a side's copies up first, and share the adding out,
// but a flat ring sends every worker's share across every link.
double LoadOf(const v1::Job& job, bool flat_ring, const Side& side, double senders, double sides) {
  if (job.mode() != "allreduce")
    return side.senders * (1 - side.shards) + (senders - side.senders) * side.shards;
  const double ring_members = flat_ring && sides > 1 ? job.workers() : sides;
  return 2 * (ring_members - 1) / ring_members;
}

double PayloadBytesPerSecond(const std::string& rate) {
  return ParseRate(rate).value_or(8) / 8 * kTcpPayloadShare;
}

BusiestLink FindBusiest(const v1::Job& job, double bytes, bool flat_ring) {
  const std::vector<Host> hosts = Lab::LayoutOf(job);
  const int servers = DedicatedServers(job);
  const bool sums_in_hosts = !ServerOptimizerOf(job).has_value();
  const auto side_of = [&](const Host& host) {
    if (host.server) return Side{0, 1.0 / servers};
    return Side{sums_in_hosts ? 1.0 : host.slots,
                servers > 0 ? 0 : 1.0 * host.slots / job.workers()};
  };
  std::map<std::string, Side> racks;
  double senders = 0;
  for (const Host& host : hosts) {
    senders += side_of(host).senders;
    racks[host.rack].senders += side_of(host).senders;
    racks[host.rack].shards += side_of(host).shards;
  }

  BusiestLink busiest;
  const auto consider = [&](BusiestLink::Kind kind, double load, const std::string& rate) {
    const double seconds = load * bytes / PayloadBytesPerSecond(rate);
    if (seconds > busiest.seconds * (1 + 1e-9)) busiest = {kind, load * bytes, seconds};
  };
  for (const Host& host : hosts) {
    consider(host.server ? BusiestLink::kServer : BusiestLink::kWorkerHost,
             LoadOf(job, flat_ring, side_of(host), senders, static_cast<double>(hosts.size())),
             job.link());
  }
  for (const auto& [name, rack] : racks) {
    if (racks.size() == 1) break;
    consider(BusiestLink::kUplink,
             LoadOf(job, flat_ring, rack, senders, static_cast<double>(racks.size())),
             UplinkOf(job));
  }
  if (job.link().empty()) busiest.seconds = 0;
  return busiest;
}

}  // namespace

BusiestLink FindBusiestLink(const v1::Job& job, double bytes) {
  return FindBusiest(job, bytes, /*flat_ring=*/false);
}

BusiestLink FindBusiestLink(const v1::Run& run) {
  v1::Job job = run.config();
  // Real hosts are taken to be equally full.
  if (job.link().empty() && run.hosts() > 1 && run.worker_hosts() > 0)
    job.set_workers_per_host((run.workers() + run.worker_hosts() - 1) / run.worker_hosts());
  // MPI and NCCL choose for themselves, and are taken to be flat rings, as in the predictor.
  const bool by_levels = run.algorithm() == "multiring" || run.algorithm() == "tree";
  return FindBusiest(job, static_cast<double>(run.compressed_gradient_bytes()), !by_levels);
}

double BurstSeconds(const v1::Job& job) {
  const double slowest = std::min(ParseRate(job.link()).value(), ParseRate(UplinkOf(job)).value());
  return LabBurstSeconds(slowest / 8 / ShrinkOf(job));
}

double SecondsOnLink(const v1::Job& job, double bytes) {
  return bytes / PayloadBytesPerSecond(job.link());
}

double ShortestPushPullSeconds(const v1::Job& job, double bytes) {
  return std::max(0.0, FindBusiestLink(job, bytes).seconds - BurstSeconds(job));
}

// For any layer, the gradients of it and all layers before it exist only once its backward has
// ended, and must be back before its next forward. No compute can hide their transfer except that
// which lies between those two moments.
double ShortestStepSeconds(const v1::Job& job, const v1::Profile& profile) {
  const double compute = ComputeSeconds(profile);
  double shortest = compute;
  double bytes = 0;
  double hiding = 0;
  const double seconds_per_byte = FindBusiestLink(job, 1).seconds;
  for (const v1::Profile::Layer& layer : profile.layers()) {
    bytes += static_cast<double>(GradientBytesOf(profile, layer, CompressionOf(job)));
    shortest = std::max(shortest, compute - hiding + bytes * seconds_per_byte);
    if (!layer.elements().empty()) hiding += layer.update_ms() / 1e3;
    if (job.overlap() != "none") hiding += layer.backward_ms() / 1e3;
    if (job.overlap() == "full") hiding += layer.forward_ms() / 1e3;
  }
  return shortest;
}

}  // namespace gradsync
