#ifndef GRADSYNC_RUNTIME_WIRES_H_
#define GRADSYNC_RUNTIME_WIRES_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/engine.h"
#include "proto/report.pb.h"

namespace gradsync {

// How a worker was connected when it joined its job.
struct Connections {
  enum class Library { kGrpc, kMpi, kSockets };

  Library library = Library::kGrpc;  // What carries tensors in host memory.
  bool between_hosts = false;        // Whether it exchanges tensors with another host.
  bool within_host = false;          // Whether it exchanges them with a process on this host.
  bool tcp_only = false;             // Whether the library is restricted to TCP.
  bool tls = false;                  // Whether gRPC encrypts.
  int host_workers = 1;

  // In PS mode, becomes true if NCCL takes over the sums within this host.
  std::shared_ptr<std::atomic<bool>> sums_on_gpus = std::make_shared<std::atomic<bool>>(false);
};

// Neither MPI nor NCCL tells a caller which transport it chose, but the kernel shows the effects.
struct WireEvidence {
  bool nccl = false;  // Whether NCCL carried the gradients; in PS mode, those within the host.
  bool rdma_device_open = false;
  int64_t payload_bytes = 0;  // What this worker has sent to other processes.
  int64_t tcp_bytes_between_hosts = 0;
  int64_t tcp_bytes_within_host = 0;
};

// Inspects this process's open devices and sockets. Call it before `store` closes its connections.
WireEvidence ObserveWires(const Connections& connections, const Engine& store);

// Sets the result's `wire_between_hosts` and `wire_within_host`.
void RecordWires(const Connections& connections, const WireEvidence& evidence,
                 v1::RankResult& result);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_WIRES_H_
