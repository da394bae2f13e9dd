#include "ps/shard.h"

#include <algorithm>
#include <utility>

#include "base/status_macros.h"
#include "core/data_type.h"

namespace gradsync {

namespace {

bool IsSummedInFloat32(const ChunkHeader& header) {
  return IsHalf(header.type) && header.op != Op::kBitOr;
}

}  // namespace

absl::StatusOr<std::optional<Buffer>> Shard::Add(const Pusher& from, const ChunkHeader& header,
                                                 Fragments payload) {
  const int rank = from.rank;
  const auto [found, first] = sums_.try_emplace(header.id);
  Sum& sum = found->second;
  if (first) {
    sum = {header, from.job_rank, from.order, std::vector<bool>(workers_)};
    queued_bytes_ += header.bytes;
  } else {
    RETURN_IF_ERROR(CheckSame(sum.header, sum.first_rank, header, from.job_rank));
    if (sum.has_rank[rank]) {
      return WithChunk(InvalidArgument("rank ", rank, " sent it twice"), header.id);
    }
  }
  sum.has_rank[rank] = true;
  if (sum.order == SumOrder::kRank && rank != sum.added) {
    Concatenate(payload,
                (sum.early[rank] = {pool_.Take(header.bytes), from.summed_workers}).first.data);
    return std::nullopt;
  }
  AddNext(payload, from.summed_workers, sum);
  while (const auto next = sum.early.extract(sum.added)) {
    const std::span<const std::byte> whole = next.mapped().first.data;
    AddNext({&whole, 1}, next.mapped().second, sum);
  }
  if (sum.added < workers_) return std::nullopt;
  Buffer result = std::move(sum.buffer);
  sums_.erase(found);
  queued_bytes_ -= header.bytes;
  if (!IsSummedInFloat32(header)) {
    Finalize(header.type, header.op, divisor_, result.data);
    return result;
  }
  Buffer rounded = pool_.Take(header.bytes);
  Convert(DataType::kFloat32, result.data, header.type, rounded.data.data(),
          header.op == Op::kMean ? static_cast<float>(divisor_) : 1);
  return rounded;
}

void Shard::AddNext(Fragments copy, int workers, Sum& sum) {
  const bool first = std::exchange(sum.added, sum.added + workers) == 0;
  if (IsSummedInFloat32(sum.header)) {
    if (first) {
      sum.buffer = pool_.Take(2 * sum.header.bytes);
      std::ranges::fill(sum.buffer.data, std::byte{0});
    }
    return AccumulateWide(sum.header.type, copy, sum.buffer.data);
  }
  if (!first) return Accumulate(sum.header.type, sum.header.op, copy, sum.buffer.data);
  sum.buffer = pool_.Take(sum.header.bytes);
  Concatenate(copy, sum.buffer.data);
}

}  // namespace gradsync
