#ifndef GRADSYNC_RUNTIME_WIRES_H_
#define GRADSYNC_RUNTIME_WIRES_H_

#include <cstdint>

#include "core/engine.h"
#include "proto/report.pb.h"

namespace gradsync {

// How a worker was connected when it joined its job.
struct Connections {
  enum class Library { kGrpc, kMpi, kSockets };

  Library library = Library::kGrpc;  // What carries tensors in host memory.
  bool between_hosts = false;        // Whether the job has a process on another host.
  bool within_host = false;          // Whether it has another one on this host.
  bool tcp_only = false;             // Whether the library is restricted to TCP.
  bool tls = false;                  // Whether gRPC encrypts.
};

// Neither MPI nor NCCL tells a caller which transport it chose, but the kernel shows the effects.
struct WireEvidence {
  bool nccl = false;  // Whether NCCL carried the gradients; in PS mode, those within the host.
  bool rdma_device_open = false;
  int64_t payload_bytes = 0;  // That this worker has sent to other processes.
  int64_t tcp_bytes_between_hosts = 0;
  int64_t tcp_bytes_within_host = 0;
};

// Looks at this process. Call it before `store` closes its connections.
WireEvidence ObserveWires(const Engine& store);

// Sets the result's `wire_between_hosts` and `wire_within_host`.
void RecordWires(const Connections& connections, const WireEvidence& evidence,
                 v1::RankResult& result);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_WIRES_H_
