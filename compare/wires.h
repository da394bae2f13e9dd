#ifndef GRADSYNC_COMPARE_WIRES_H_
#define GRADSYNC_COMPARE_WIRES_H_

#include <span>
#include <string>

#include "cluster/launcher.h"
#include "proto/result.pb.h"

// The wire of a run: what really carried its gradients, whatever --transport asked for.

namespace gradsync {

// The `wire` of a run over TCP, which is the one wire that both modes have everywhere.
inline constexpr char kTcpWire[] = "tcp";

// Records the wires that the ranks reported. Where they differ, TCP stands for the run.
void AddWires(std::span<const Outcome> outcomes, v1::Run& run);

inline bool IsRepeatOverTcp(const v1::Run& run) { return !run.tcp_repeat_of().empty(); }

// Returns false if either run has no recorded wire. TLS is not compared.
bool UseDifferentWires(const v1::Run& a, const v1::Run& b);

// Whether the verdict has another outcome on one wire, or under half of its lead. Both outcomes
// must be decided.
bool WireMadeTheDifference(const v1::Verdict& verdict);

// Whether a table should show the run's wire, because it is more than the plain TCP that
// --transport tcp asks for.
bool HasNotableWire(const v1::Run& run);

// Returns words such as "RDMA" or "TCP with TLS", or nothing if the run has no recorded wire.
std::string DescribeWire(const v1::Run& run);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_WIRES_H_
