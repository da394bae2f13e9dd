#include "compare/wires.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "compare/head_to_head.h"

namespace gradsync {
namespace {

struct WireKind {
  v1::Wire::Kind kind;
  std::string_view code;  // In a result.
  std::string_view name;  // In a sentence.
};

// In order of precedence where ranks differ. TCP is first because the kernel has counted its bytes,
// whereas a rank that sent nothing on a path reports what was open to it.
constexpr auto kWireKinds = std::to_array<WireKind>({
    {v1::Wire::KIND_TCP, kTcpWire, "TCP"},
    {v1::Wire::KIND_GPU_DIRECT, "gpu_direct", "GPU links"},
    {v1::Wire::KIND_RDMA, "rdma", "RDMA"},
    {v1::Wire::KIND_SHARED_MEMORY, "shared_memory", "shared memory"},
    {v1::Wire::KIND_UNIX_SOCKET, "unix_socket", "Unix sockets"},
    {v1::Wire::KIND_UNSPECIFIED, "unknown", "an unknown wire"},
});

// A damaged journal can hold any number, which counts as unknown.
auto FindKind(const v1::Wire& wire) {
  const bool valid = v1::Wire::Kind_IsValid(wire.kind());
  return std::ranges::find(kWireKinds, valid ? wire.kind() : v1::Wire::KIND_UNSPECIFIED,
                           &WireKind::kind);
}

void MergeWire(const v1::Wire& wire, std::optional<v1::Wire>& merged) {
  if (!merged || FindKind(wire) < FindKind(*merged)) merged = wire;
}

}  // namespace

void AddWires(std::span<const Outcome> outcomes, v1::Run& run) {
  std::optional<v1::Wire> between_hosts;
  std::optional<v1::Wire> within_host;
  for (const Outcome& outcome : outcomes) {
    for (const v1::RankResult& rank : outcome.ranks) {
      if (rank.has_wire_between_hosts()) MergeWire(rank.wire_between_hosts(), between_hosts);
      if (rank.has_wire_within_host()) MergeWire(rank.wire_within_host(), within_host);
      if (rank.wire_between_hosts().tls() || rank.wire_within_host().tls()) run.set_tls(true);
    }
  }
  const std::optional<v1::Wire>& outermost = between_hosts ? between_hosts : within_host;
  if (!outermost) return;
  run.set_wire(FindKind(*outermost)->code);
  run.set_wire_library(outermost->library());
  if (between_hosts && within_host) run.set_wire_within_host(FindKind(*within_host)->code);
}

bool UseDifferentWires(const v1::Run& a, const v1::Run& b) {
  return !a.wire().empty() && !b.wire().empty() && a.wire() != b.wire();
}

bool WireMadeTheDifference(const v1::Verdict& verdict) {
  const std::string& on_same_wire = verdict.fastest_on_same_wire();
  if (on_same_wire.empty() || on_same_wire == "undecided" || verdict.fastest() == "undecided")
    return false;
  if (on_same_wire != verdict.fastest()) return true;
  return on_same_wire != "tie" &&
         IsUnderHalfOf(1 + verdict.margin_on_same_wire(), 1 + verdict.margin());
}

bool HasNotableWire(const v1::Run& run) {
  return !run.wire().empty() && (run.transport() != "tcp" || run.wire() != kTcpWire || run.tls());
}

std::string DescribeWire(const v1::Run& run) {
  const auto known = std::ranges::find(kWireKinds, run.wire(), &WireKind::code);
  if (known == kWireKinds.end()) return run.wire();
  return absl::StrCat(known->name, run.tls() ? " with TLS" : "");
}

}  // namespace gradsync
