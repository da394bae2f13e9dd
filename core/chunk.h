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

// What happens to a chunk. The first three combine the ranks' copies. A broadcast is kBitOr with
// zeros from all ranks but the root: that costs a full reduction, but it is rare, exact, and needs
// no second protocol in the backends.
//
// The others read or update state that a shard keeps between rounds, and each rank gets a result of
// its own. See ParameterServer and Engine::Count.
enum class Op : uint32_t { kSum, kMean, kBitOr, kAssign, kPush, kPull, kExchange, kCount };

constexpr bool IsCombination(Op op) { return op <= Op::kBitOr; }

// Bounds what a peer can make us allocate.
inline constexpr int64_t kMaxChunkBytes = int64_t{256} << 20;

// Sent with every message about a chunk. All ranks must compute the same header.
struct ChunkHeader {
  ChunkId id;
  uint32_t round = 0;
  DataType type = DataType::kFloat32;  // The type on the wire.
  Op op = Op::kSum;
  // Depends on `op`. For kBitOr it is the broadcast's root. For a fused or converted kSum it is a
  // hash of which parts are means, so that ranks that disagree get an error. For the operations on
  // a shard's state, see core/server_ops.h.
  uint32_t op_argument = 0;
  int64_t bytes = 0;

  friend bool operator==(const ChunkHeader&, const ChunkHeader&) = default;
};

class Completion;
class GpuEvent;

// A contiguous range of one tensor's elements.
struct Part {
  std::span<std::byte> data;
  Op op = Op::kSum;
  std::shared_ptr<void> keep_alive;
  std::shared_ptr<const GpuEvent> ready;  // On a GPU: reached once `data` is computed.

  // Where the part lies in the packed chunk.
  int64_t wire_offset = 0;
  int64_t wire_bytes = 0;
  std::span<std::byte> In(std::byte* wire) const {
    return {wire + wire_offset, static_cast<size_t>(wire_bytes)};
  }

  // The elements are divided by these when they are converted to the wire's type, and back.
  float divisor_out = 1;
  float divisor_back = 1;

  int root = 0;  // The root, if `op` is a broadcast.
  // Set if the operation must be told, by NoteQueued, when the chunk's work is queued on the GPU.
  std::shared_ptr<Completion> completion;
};

// One rank's copy of a chunk for one round, which a backend overwrites with the result.
struct Chunk {
  ChunkHeader header;
  int owner = 0;  // The shard or rank that computes the result.
  std::span<std::byte> data;
  std::shared_ptr<void> keep_alive;
  int64_t group_bytes = 0;      // See ChunkPlan::bytes.
  bool holds_host_sum = false;  // `data` is the sum over this host's ranks, not one rank's copy.

  // Used in place of `data` when the tensors cannot be sent from where they are, because they are
  // fused, converted or on a GPU. Only a backend whose TakesParts is true sees such a chunk; for
  // the others the Stager packs it.
  std::vector<Part> parts;
  DataType part_type = DataType::kFloat32;
  Memory memory = Memory::kHost;
  // If set, the header's operation is kSum, and the parts' divisors turn the sum into a mean.
  bool converted = false;
  LaunchOrder order = LaunchOrder::kByUrgency;  // The strictest among the parts.
};

// Payload bytes exchanged with other processes.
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
