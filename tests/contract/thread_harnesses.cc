// HARNESS in the environment chooses how the threads talk.

#include "tests/contract/thread_harnesses.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

namespace gradsync {

void RunJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body) {
  const char* variable = std::getenv("HARNESS");
  const std::string_view harness = variable != nullptr ? variable : "";
  if (harness == "memory") return RunMemoryJob(wanted, body);
  if (harness == "ps") return RunPsJob(wanted, body);
  if (harness == "tcp") return RunTcpJob(wanted, body);
  if (harness == "tracker") return RunTrackerJob(wanted, body);
  FAIL() << "set HARNESS to memory, ps, tcp or tracker";
}

}  // namespace gradsync
