// Workers as threads, which meet at a coordinator and allreduce over plain TCP. BACKEND in the
// environment names the algorithm, and LAYOUT may say where the workers are.

#include <future>
#include <thread>
#include <vector>

#include "runtime/join.h"
#include "runtime/option_names.h"
#include "tests/contract/layouts.h"
#include "tests/contract/thread_harnesses.h"
#include "tests/status_matchers.h"

namespace gradsync {

void RunTcpJob(const JobWish& wish, const std::function<void(KVStore&)>& body) {
  const Algorithm algorithm = ValueIn(kAlgorithmNames, std::getenv("BACKEND")).value();
  const char* layout = std::getenv("LAYOUT");
  std::promise<std::string> published;
  const std::shared_future<std::string> invitation = published.get_future();

  std::vector<std::jthread> ranks;
  ranks.reserve(wish.workers);
  for (int rank = 0; rank < wish.workers; ++rank) {
    ranks.emplace_back([&, rank] {
      JoinExtras extras{.may_spin = false};
      extras.rendezvous = {std::string(kLoopback),
                           [&](const std::string& text) { published.set_value(text); },
                           rank == 0 ? "" : invitation.get()};
      if (layout != nullptr) extras.site = SiteIn(layout, rank);
      const auto joined = JoinJob({.algorithm = algorithm,
                                   .rank = rank,
                                   .workers = wish.workers,
                                   .chunk_bytes = wish.chunk_bytes,
                                   .window_bytes = wish.window_bytes},
                                  extras);
      ASSERT_OK(joined.status());
      body(*joined->store);
    });
  }
}

}  // namespace gradsync
