// HARNESS in the environment chooses how the threads talk.

#include "tests/contract/thread_harnesses.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

namespace gradsync {

void RunJob(const JobWish& wish, const std::function<void(KVStore&)>& body) {
  const char* variable = std::getenv("HARNESS");
  const std::string_view harness = variable != nullptr ? variable : "";
  if (harness == "memory") return RunMemoryJob(wish, body);
  if (harness == "ps") return RunPsJob(wish, body);
  if (harness == "tcp") return RunTcpJob(wish, body);
  if (harness == "tracker") return RunTrackerJob(wish, body);
  FAIL() << "set HARNESS to memory, ps, tcp or tracker";
}

}  // namespace gradsync
