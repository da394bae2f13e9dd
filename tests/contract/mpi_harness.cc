// This process is one rank, under mpirun or of the GPU check. BACKEND, which is ps or an algorithm,
// and TRANSPORT in the environment choose how, and LAYOUT may say where the ranks are.

#include <cstdlib>

#include "base/enum_names.h"
#include "runtime/join.h"
#include "runtime/option_names.h"
#include "tests/contract/harness.h"
#include "tests/contract/layouts.h"
#include "tests/gpu/meeting.h"
#include "tests/gpu/mirror_store.h"
#include "tests/status_matchers.h"

namespace gradsync {

void RunJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body) {
  const char* backend = std::getenv("BACKEND");
  const char* transport = std::getenv("TRANSPORT");
  ASSERT_TRUE(backend != nullptr && transport != nullptr);
  const bool ps = std::string_view(backend) == "ps";
  JoinExtras extras{.rendezvous = NextMeeting()};
  if (const char* layout = std::getenv("LAYOUT")) {
    const absl::StatusOr<RankPlacement> placement = PlacementWith(extras);
    ASSERT_OK(placement.status());
    extras.site = SiteIn(layout, placement->rank);
  }
  auto joined = JoinJob({.mode = ps ? Mode::kPs : Mode::kAllreduce,
                         .algorithm = EnumNamed<Algorithm>(ps ? "auto" : backend).value(),
                         .transport = EnumNamed<Transport>(transport).value(),
                         .chunk_bytes = wanted.chunk_bytes,
                         .window_bytes = wanted.window_bytes},
                        extras);
  ASSERT_OK(joined.status());
  body(*OnChosenDevice(std::move(joined->store)));
}

}  // namespace gradsync
