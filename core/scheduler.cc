#include "core/scheduler.h"

#include <limits>

namespace gradsync {

std::optional<ChunkId> Scheduler::Next() {
  // Only the head of each group's queue is a candidate.
  for (auto head = queued_.begin(); head != queued_.end();) {
    const auto [id, bytes] = *head;
    if (Admits(id, bytes)) {
      in_flight_.insert(queued_.extract(head));
      return id;
    }
    head = queued_.upper_bound({id.group, std::numeric_limits<uint32_t>::max()});
  }
  return std::nullopt;
}

bool Scheduler::Credit(ChunkId id) {
  const auto found = in_flight_.find(id);
  if (found == in_flight_.end()) return false;
  in_flight_.erase(found);
  return true;
}

bool Scheduler::Admits(ChunkId id, int64_t bytes) const {
  const auto less_urgent = in_flight_.lower_bound(id);
  if (in_flight_.lower_bound({id.group, 0}) == less_urgent) return true;
  for (auto ahead = in_flight_.begin(); ahead != less_urgent; ++ahead) {
    bytes += ahead->second;
    if (bytes > window_bytes_) return false;
  }
  return true;
}

}  // namespace gradsync
