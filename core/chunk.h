#ifndef GRADSYNC_CORE_CHUNK_H_
#define GRADSYNC_CORE_CHUNK_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gradsync/tensor.h"

namespace gradsync {

// Names a chunk on every rank. Smaller is more urgent.
struct ChunkId {
  uint32_t group = 0;
  uint32_t index = 0;

  friend auto operator<=>(const ChunkId&, const ChunkId&) = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const ChunkId& id) {
    return Hash::combine(std::move(hash), id.group, id.index);
  }
};

// How the ranks' copies of a chunk combine. A broadcast is kBitOr with zeros from all but the
// root: that costs a full reduction, but it is rare, exact, and needs nothing more of a backend.
//
// The others work on what a shard keeps from round to round, and each rank has its own result: see
// ParameterServer, and Engine::Count.
enum class Op : uint32_t { kSum, kMean, kBitOr, kAssign, kPush, kPull, kExchange, kCount };

constexpr bool IsCombination(Op op) { return op <= Op::kBitOr; }

// Bounds what a peer can make us allocate.
inline constexpr int64_t kMaxChunkBytes = int64_t{256} << 20;

// Travels with every message about a chunk. All ranks must come up with the same one.
struct ChunkHeader {
  ChunkId id;
  uint32_t round = 0;
  DataType type = DataType::kFloat32;  // On the wire.
  Op op = Op::kSum;
  // A broadcast's root, or a hash of the parts' operations. For a shard's own: see
  // core/server_ops.h.
  uint32_t signature = 0;
  int64_t bytes = 0;

  friend bool operator==(const ChunkHeader&, const ChunkHeader&) = default;
};

class Completion;
class GpuEvent;

// A run of one tensor's elements.
struct Part {
  std::span<std::byte> data;
  Op op = Op::kSum;
  std::shared_ptr<void> keep_alive;
  std::shared_ptr<const GpuEvent> ready;  // In a GPU's memory: when it has been computed.

  // Its place in the chunk as that travels.
  int64_t wire_offset = 0;
  int64_t wire_bytes = 0;
  std::span<std::byte> In(std::byte* wire) const {
    return {wire + wire_offset, static_cast<size_t>(wire_bytes)};
  }

  // What its elements are divided by as they are converted to the wire's type, and back.
  float divisor_out = 1;
  float divisor_back = 1;

  int root = 0;  // Of a broadcast.
  // Its operation's, if that is to be told when the chunk's work is queued on the GPU.
  std::shared_ptr<Completion> completion;
};

// One rank's copy of a chunk for one round, which a backend overwrites with the result.
struct Chunk {
  ChunkHeader header;
  int owner = 0;  // The shard or rank where the result forms.
  std::span<std::byte> data;
  std::shared_ptr<void> keep_alive;
  int64_t group_bytes = 0;      // See ChunkPlan::bytes.
  bool holds_host_sum = false;  // Rather than this rank's own copy.

  // These stand in for `data` where the tensors cannot travel as they lie. A backend gets such a
  // chunk only if it asks for that: see Stager.
  std::vector<Part> parts;
  DataType part_type = DataType::kFloat32;
  Memory memory = Memory::kHost;
  bool converted = false;  // Then the header's operation is a sum, and the divisors make means.
  LaunchOrder order = LaunchOrder::kByUrgency;  // The strictest of its parts'.
};

// Payload that crossed the boundary of this process.
struct Traffic {
  int64_t bytes_sent = 0;
  int64_t bytes_received = 0;
};

// Checks a header that came from the wire.
absl::Status Validate(const ChunkHeader& header);

// Fails, naming both ranks and carrying the chunk's id, unless the headers are equal.
absl::Status CheckSame(const ChunkHeader& a, int rank_a, const ChunkHeader& b, int rank_b);

// Backends know chunks, not keys. They attach the chunk to an error, and the engine names its key.
absl::Status WithChunk(absl::Status status, ChunkId id);
std::optional<ChunkId> ChunkOf(const absl::Status& status);

}  // namespace gradsync

#endif  // GRADSYNC_CORE_CHUNK_H_
