#include "ps/shard.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/status_macros.h"

namespace gradsync {

absl::StatusOr<std::optional<Buffer>> Shard::Add(int rank, const ChunkHeader& header,
                                                 Fragments payload) {
  const auto [found, first] = sums_.try_emplace(header.id);
  Sum& sum = found->second;
  if (first) {
    sum = {header, rank, workers_, std::vector<bool>(workers_), pool_.Take(header.bytes)};
    Gather(payload, sum.buffer.data);
    queued_bytes_ += header.bytes;
  } else {
    RETURN_IF_ERROR(CheckSame(sum.header, sum.first_rank, header, rank));
    if (sum.has_rank[rank]) {
      return WithChunk(absl::InvalidArgumentError(absl::StrCat("rank ", rank, " sent it twice")),
                       header.id);
    }
    Accumulate(header.type, header.op, payload, sum.buffer.data);
  }
  sum.has_rank[rank] = true;
  if (--sum.missing > 0) return std::nullopt;
  Buffer result = std::move(sum.buffer);
  sums_.erase(found);
  queued_bytes_ -= header.bytes;
  Finalize(header.type, header.op, workers_, result.data);
  return result;
}

}  // namespace gradsync
