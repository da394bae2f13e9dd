#include "runtime/wires.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using Library = Connections::Library;

constexpr int64_t kPayloadBytes = 1 << 30;

// The wire between hosts, and then the one within the host.
std::string WiresOf(Connections connections, WireEvidence evidence) {
  connections.between_hosts = connections.within_host = true;
  evidence.payload_bytes = kPayloadBytes;
  v1::RankResult result;
  RecordWires(connections, evidence, result);
  const auto describe = [](const v1::Wire& wire) {
    return absl::StrCat(wire.library(), " ", v1::Wire::Kind_Name(wire.kind()).substr(5),
                        wire.tls() ? " TLS" : "");
  };
  return absl::StrCat(describe(result.wire_between_hosts()), ", ",
                      describe(result.wire_within_host()));
}

TEST(Wires, OnlyGrpcEncryptsAndItNeverUsesRdma) {
  const WireEvidence rdma{.rdma_device_open = true};
  EXPECT_EQ(WiresOf({.tls = true}, rdma), "gRPC TCP TLS, gRPC UNIX_SOCKET TLS");
  EXPECT_EQ(WiresOf({.tcp_only = true}, rdma), "gRPC TCP, gRPC TCP");
  EXPECT_EQ(WiresOf({.library = Library::kSockets, .tls = true}, rdma),
            "gradsync TCP, gradsync TCP");
  EXPECT_EQ(WiresOf({.library = Library::kMpi, .tls = true}, {}), "MPI TCP, MPI SHARED_MEMORY");
}

TEST(Wires, MpiUsedRdmaIfADeviceIsOpenAndTcpCarriedLittle) {
  const Connections mpi{.library = Library::kMpi, .host_workers = 8};
  EXPECT_EQ(WiresOf(mpi, {.rdma_device_open = true, .tcp_bytes_between_hosts = 1 << 20}),
            "MPI RDMA, MPI SHARED_MEMORY");
  // A multi-ring's share for one of eight workers.
  EXPECT_EQ(WiresOf(mpi, {.rdma_device_open = true, .tcp_bytes_between_hosts = kPayloadBytes / 15}),
            "MPI TCP, MPI SHARED_MEMORY");
  EXPECT_EQ(WiresOf(mpi, {.tcp_bytes_within_host = kPayloadBytes}), "MPI TCP, MPI TCP");
  EXPECT_EQ(WiresOf({.library = Library::kMpi, .tcp_only = true}, {.rdma_device_open = true}),
            "MPI TCP, MPI TCP");
}

TEST(Wires, NcclCarriesAllOfAllreduceButOnlyTheSumsWithinAHostOfPs) {
  const WireEvidence nccl{.nccl = true, .rdma_device_open = true};
  EXPECT_EQ(WiresOf({.library = Library::kSockets}, nccl), "NCCL RDMA, NCCL GPU_DIRECT");
  EXPECT_EQ(WiresOf({.tls = true}, nccl), "gRPC TCP TLS, NCCL GPU_DIRECT");
}

TEST(Wires, APathThatTheJobLacksHasNone) {
  v1::RankResult result;
  RecordWires({.within_host = true}, {}, result);
  EXPECT_FALSE(result.has_wire_between_hosts());
  EXPECT_TRUE(result.has_wire_within_host());
}

}  // namespace
}  // namespace gradsync
