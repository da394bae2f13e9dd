#include "ps/shard_connection.h"

#include <cstdint>
#include <optional>
#include <utility>

#include "core/server_ops.h"

namespace gradsync {

void ShardConnection::Start(std::vector<Chunk> chunks) {
  {
    MutexLock lock(mutex_);
    for (Chunk& chunk : chunks) {
      const ChunkId id = chunk.header.id;
      window_.Enqueue(id, chunk.header.bytes);
      chunks_[id] = std::move(chunk);
    }
  }
  SendWhatFits();
}

void ShardConnection::Close() {
  MutexLock lock(mutex_);
  window_.Close();
}

void ShardConnection::OnSent() {
  {
    MutexLock lock(mutex_);
    window_.OnWritten();
  }
  SendWhatFits();
}

void ShardConnection::OnResult(const ChunkHeader& header, Fragments result) {
  Chunk chunk;
  {
    MutexLock lock(mutex_);
    const auto found = chunks_.find(header.id);
    if (found != chunks_.end() && found->second.header == header &&
        result.empty() != GetsPayload(header.op) && window_.OnResult(header.id)) {
      chunk = std::move(chunks_.extract(found).mapped());
    }
  }
  if (chunk.data.empty()) {
    return OnError(absl::InternalError("a shard sent a result that was not asked for"));
  }
  if (!result.empty()) Concatenate(result, chunk.data);
  chunk = {};
  const int64_t bytes = copies_sent_ * header.bytes;
  listener_.OnChunkDone(header.id,
                        {SendsPayload(header.op, rank_) ? bytes : 0, result.empty() ? 0 : bytes});
  SendWhatFits();
}

void ShardConnection::OnError(const absl::Status& status) {
  {
    MutexLock lock(mutex_);
    if (!window_.Close()) return;
  }
  listener_.OnBackendError(status);
}

// Send may call OnSent and OnResult before it returns; `in_send_loop_` turns that recursion
// into iterations of this loop.
void ShardConnection::SendWhatFits() {
  for (bool first = true;; first = false) {
    Chunk chunk;
    {
      MutexLock lock(mutex_);
      if (in_send_loop_ && first) return;
      const std::optional<ChunkId> id = window_.Next();
      in_send_loop_ = id.has_value();
      if (!id) return;
      chunk = chunks_.at(*id);
    }
    listener_.OnChunkMoving(chunk.header.id);
    if (!SendsPayload(chunk.header.op, rank_)) chunk.data = {};
    Send(chunk);
  }
}

}  // namespace gradsync
