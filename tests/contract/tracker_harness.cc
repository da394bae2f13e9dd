// Workers as threads, which meet at a tracker and talk plain TCP.

#include <thread>
#include <vector>

#include "runtime/tracker_join.h"
#include "tests/contract/thread_harnesses.h"
#include "tests/local_tracker.h"
#include "tests/status_matchers.h"

namespace gradsync {

void RunTrackerJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body) {
  // All jobs share it, and an id too, which is free again once a job has its tree.
  static const LocalTracker tracker;
  std::vector<std::jthread> ranks;
  ranks.reserve(wanted.workers);
  for (int rank = 0; rank < wanted.workers; ++rank) {
    ranks.emplace_back([&, rank] {
      const auto store = JoinThroughTracker({.rank = rank,
                                             .workers = wanted.workers,
                                             .chunk_bytes = wanted.chunk_bytes,
                                             .window_bytes = wanted.window_bytes,
                                             .tracker = tracker.endpoint().ToString()});
      ASSERT_OK(store.status());
      body(**store);
    });
  }
}

}  // namespace gradsync
