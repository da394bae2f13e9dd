#ifndef GRADSYNC_CORE_SERVER_OPS_H_
#define GRADSYNC_CORE_SERVER_OPS_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/chunk.h"
#include "gradsync/parameter_server.h"

namespace gradsync {

// How ChunkHeader::op_argument is encoded for the operations on a shard's state.

// For kPush and kExchange it is the learning rate.
constexpr uint32_t OpArgumentOf(float learning_rate) {
  return std::bit_cast<uint32_t>(learning_rate);
}
constexpr float LearningRateOf(const ChunkHeader& header) {
  return std::bit_cast<float>(header.op_argument);
}

// For kAssign and kPull it is the slot and the optimizer's step count. The count saturates at 2^30
// - 1, long after Adam's bias correction has ceased to depend on it.
constexpr uint32_t OpArgumentOf(ParameterServer::Slot slot, int64_t updates) {
  return static_cast<uint32_t>(std::clamp<int64_t>(updates, 0, (1 << 30) - 1) << 2) |
         (static_cast<uint32_t>(slot) & 3);
}
constexpr uint32_t SlotOf(const ChunkHeader& header) { return header.op_argument & 3; }
constexpr int64_t UpdatesOf(const ChunkHeader& header) { return header.op_argument >> 2; }

// Whether the chunk's bytes travel to the shard, and whether they travel back.
constexpr bool SendsPayload(Op op, int rank) {
  return op != Op::kPull && (op != Op::kAssign || rank == 0);
}
constexpr bool GetsPayload(Op op) { return op != Op::kPush && op != Op::kAssign; }

}  // namespace gradsync

#endif  // GRADSYNC_CORE_SERVER_OPS_H_
