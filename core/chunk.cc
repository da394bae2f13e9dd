#include "core/chunk.h"

#include <string>
#include <string_view>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/data_type.h"

namespace gradsync {
namespace {

constexpr std::string_view kChunkPayload = "gradsync/chunk";

// Describes `header`. The size is included only if it differs from `other`'s.
std::string DescribeChunk(const ChunkHeader& header, const ChunkHeader& other) {
  const std::string op = header.op == Op::kBitOr
                             ? absl::StrCat("a broadcast from rank ", header.op_argument)
                             : (header.op == Op::kMean ? "a mean" : "a sum");
  const std::string size =
      header.bytes == other.bytes ? "" : absl::StrCat(header.bytes, " bytes of ");
  return absl::StrFormat("%s of %s%s in round %d", op, size, NameOf(header.type), header.round);
}

}  // namespace

absl::Status Validate(const ChunkHeader& header) {
  if (static_cast<size_t>(header.type) >= kDataTypes.size() || header.op > Op::kCount) {
    return absl::InvalidArgumentError("a chunk has an unknown type or operation");
  }
  if (header.bytes <= 0 || header.bytes > kMaxChunkBytes ||
      header.bytes % SizeOf(header.type) != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a chunk of %s cannot have %d bytes", NameOf(header.type), header.bytes));
  }
  return absl::OkStatus();
}

absl::Status CheckSame(const ChunkHeader& a, int rank_a, const ChunkHeader& b, int rank_b) {
  if (a == b) return absl::OkStatus();
  const std::string message =
      DescribeChunk(a, b) == DescribeChunk(b, a)
          ? absl::StrFormat("rank %d and rank %d disagree on sum or mean", rank_a, rank_b)
          : absl::StrFormat("rank %d asked for %s, but rank %d for %s", rank_a, DescribeChunk(a, b),
                            rank_b, DescribeChunk(b, a));
  return WithChunk(absl::InvalidArgumentError(message), a.id);
}

absl::Status WithChunk(absl::Status status, ChunkId id) {
  status.SetPayload(kChunkPayload, absl::Cord(absl::StrCat(uint64_t{id.group} << 32 | id.index)));
  return status;
}

std::optional<ChunkId> ChunkOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kChunkPayload);
  uint64_t packed = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &packed)) return std::nullopt;
  return ChunkId{static_cast<uint32_t>(packed >> 32), static_cast<uint32_t>(packed)};
}

}  // namespace gradsync
