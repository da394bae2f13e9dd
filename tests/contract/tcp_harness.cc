// Workers as threads, which meet at a coordinator and allreduce over plain TCP. BACKEND in the
// environment names the algorithm, and LAYOUT may say where the workers are.

#include <future>
#include <thread>
#include <vector>

#include "base/enum_names.h"
#include "runtime/join.h"
#include "runtime/option_names.h"
#include "tests/contract/layouts.h"
#include "tests/contract/thread_harnesses.h"
#include "tests/status_matchers.h"

namespace gradsync {

void RunTcpJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body) {
  const Algorithm algorithm = EnumNamed<Algorithm>(std::getenv("BACKEND")).value();
  const char* layout = std::getenv("LAYOUT");
  std::promise<std::string> published;
  const std::shared_future<std::string> invitation = published.get_future();

  std::vector<std::jthread> ranks;
  ranks.reserve(wanted.workers);
  for (int rank = 0; rank < wanted.workers; ++rank) {
    ranks.emplace_back([&, rank] {
      JoinExtras extras{.may_spin = false};
      extras.rendezvous = {std::string(kLoopback),
                           [&](const std::string& text) { published.set_value(text); },
                           rank == 0 ? "" : invitation.get()};
      if (layout != nullptr) extras.site = SiteIn(layout, rank);
      const auto joined = JoinJob({.algorithm = algorithm,
                                   .rank = rank,
                                   .workers = wanted.workers,
                                   .chunk_bytes = wanted.chunk_bytes,
                                   .window_bytes = wanted.window_bytes},
                                  extras);
      ASSERT_OK(joined.status());
      body(*joined->store);
    });
  }
}

}  // namespace gradsync
