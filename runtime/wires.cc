#include "runtime/wires.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "base/address.h"
#include "base/interfaces.h"
#include "control/link_watch.h"
#include "runtime/option_names.h"

namespace gradsync {
namespace {

// InfiniBand, RoCE and EFA; then Omni-Path; then Slingshot.
constexpr auto kRdmaDevices =
    std::to_array<std::string_view>({"/dev/infiniband/uverbs", "/dev/hfi1", "/dev/cxi"});

// Heartbeats and reports go over TCP whatever carries the gradients.
constexpr int64_t kControlTrafficBytes = 256 << 10;

bool HasRdmaDeviceOpen() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    const std::string file = std::filesystem::read_symlink(entry->path(), ignored);
    const auto is_open = [&](std::string_view device) { return file.starts_with(device); };
    if (std::ranges::any_of(kRdmaDevices, is_open)) return true;
  }
  return false;
}

// Whether `tcp_bytes` are enough to be gradients, on a path that would carry at least 1/`parts` of
// this worker's payload.
bool CarriedGradients(int64_t tcp_bytes, const WireEvidence& evidence, int parts) {
  return tcp_bytes >= std::max(kControlTrafficBytes, evidence.payload_bytes / parts);
}

v1::Wire MakeWire(v1::Wire::Kind kind, std::string_view library, bool tls = false) {
  v1::Wire wire;
  wire.set_kind(kind);
  wire.set_library(library);
  wire.set_tls(tls);
  return wire;
}

v1::Wire WireBetweenHosts(const Connections& connections, const WireEvidence& evidence) {
  if (connections.library == Connections::Library::kGrpc) {
    return MakeWire(v1::Wire::KIND_TCP, "gRPC", connections.tls);
  }
  if (connections.library == Connections::Library::kSockets && !evidence.nccl) {
    return MakeWire(v1::Wire::KIND_TCP, "gradsync");
  }
  // An open device proves little, as libraries open devices that they never use. A host's traffic
  // may be spread over its workers.
  const bool by_tcp =
      connections.tcp_only || !evidence.rdma_device_open ||
      CarriedGradients(evidence.tcp_bytes_between_hosts, evidence, 4 * connections.host_workers);
  return MakeWire(by_tcp ? v1::Wire::KIND_TCP : v1::Wire::KIND_RDMA,
                  evidence.nccl ? "NCCL" : "MPI");
}

v1::Wire WireWithinHost(const Connections& connections, const WireEvidence& evidence) {
  const auto tcp_or = [&](v1::Wire::Kind kind) {
    return connections.tcp_only ? v1::Wire::KIND_TCP : kind;
  };
  if (connections.library == Connections::Library::kGrpc && !evidence.nccl) {
    return MakeWire(tcp_or(v1::Wire::KIND_UNIX_SOCKET), "gRPC", connections.tls);
  }
  if (connections.library == Connections::Library::kSockets && !evidence.nccl) {
    return MakeWire(v1::Wire::KIND_TCP, "gradsync");
  }
  const v1::Wire::Kind usual =
      evidence.nccl ? v1::Wire::KIND_GPU_DIRECT : v1::Wire::KIND_SHARED_MEMORY;
  const bool by_tcp = CarriedGradients(evidence.tcp_bytes_within_host, evidence, /*parts=*/2);
  return MakeWire(by_tcp ? v1::Wire::KIND_TCP : tcp_or(usual), evidence.nccl ? "NCCL" : "MPI");
}

}  // namespace

WireEvidence ObserveWires(const Connections& connections, const Engine& store) {
  WireEvidence evidence{
      .nccl = *connections.sums_on_gpus || store.MainAlgorithm() == NameOf(Algorithm::kNccl),
      .rdma_device_open = HasRdmaDeviceOpen(),
      .payload_bytes = store.traffic().bytes_sent};
  for (const auto& [fd, sending] : ReadTcpSendStats()) {
    const bool is_here = IsLoopback(sending.address) || !InterfaceWith(sending.address).empty();
    (is_here ? evidence.tcp_bytes_within_host : evidence.tcp_bytes_between_hosts) += sending.bytes;
  }
  return evidence;
}

void RecordWires(const Connections& connections, const WireEvidence& evidence,
                 v1::RankResult& result) {
  if (connections.between_hosts) {
    *result.mutable_wire_between_hosts() = WireBetweenHosts(connections, evidence);
  }
  if (connections.within_host) {
    *result.mutable_wire_within_host() = WireWithinHost(connections, evidence);
  }
}

}  // namespace gradsync
