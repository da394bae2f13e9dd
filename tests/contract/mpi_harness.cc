// This process is one rank under mpirun. ALGORITHM and TRANSPORT in the environment choose how.

#include <cstdlib>

#include "runtime/option_names.h"
#include "tests/contract/harness.h"
#include "tests/status_matchers.h"

namespace gradsync {

void RunJob(const JobWish& wish, const std::function<void(KVStore&)>& body) {
  const char* algorithm = std::getenv("ALGORITHM");
  const char* transport = std::getenv("TRANSPORT");
  ASSERT_TRUE(algorithm != nullptr && transport != nullptr);
  const auto store = KVStore::Create({.algorithm = ValueIn(kAlgorithmNames, algorithm).value(),
                                      .transport = ValueIn(kTransportNames, transport).value(),
                                      .chunk_bytes = wish.chunk_bytes,
                                      .window_bytes = wish.window_bytes});
  ASSERT_OK(store.status());
  body(**store);
}

}  // namespace gradsync
