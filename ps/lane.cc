#include "ps/lane.h"

#include <utility>

namespace gradsync {

void Lane::Start(std::vector<Chunk> chunks) {
  {
    MutexLock lock(mutex_);
    for (Chunk& chunk : chunks) {
      const ChunkId id = chunk.header.id;
      scheduler_.Enqueue(id, chunk.header.bytes);
      chunks_[id] = std::move(chunk);
    }
  }
  Pump();
}

void Lane::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
}

void Lane::OnSent() {
  {
    MutexLock lock(mutex_);
    sending_ = false;
  }
  Pump();
}

void Lane::OnResult(const ChunkHeader& header, Fragments result) {
  Chunk chunk;
  {
    MutexLock lock(mutex_);
    const auto found = chunks_.find(header.id);
    if (found != chunks_.end() && found->second.header == header && scheduler_.Credit(header.id)) {
      chunk = std::move(chunks_.extract(found).mapped());
    }
  }
  if (chunk.data.empty()) {
    return OnError(absl::InternalError("a shard sent a result that was not asked for"));
  }
  Gather(result, chunk.data);
  chunk = {};
  listener_.OnChunkDone(header.id, {copies_sent_ * header.bytes, copies_sent_ * header.bytes});
  Pump();
}

void Lane::OnError(const absl::Status& status) {
  {
    MutexLock lock(mutex_);
    if (std::exchange(closed_, true)) return;
  }
  listener_.OnBackendError(status);
}

// Send may call OnSent and OnResult before it returns; `pumping_` turns that recursion into turns
// of this loop.
void Lane::Pump() {
  for (bool mine = false;; mine = true) {
    Chunk chunk;
    {
      MutexLock lock(mutex_);
      if (pumping_ && !mine) return;
      const std::optional<ChunkId> id = sending_ || closed_ ? std::nullopt : scheduler_.Next();
      pumping_ = id.has_value();
      if (!id) return;
      sending_ = true;
      chunk = chunks_.at(*id);
    }
    listener_.OnChunkMoving(chunk.header.id);
    Send(chunk);
  }
}

}  // namespace gradsync
