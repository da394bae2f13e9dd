#ifndef GRADSYNC_TESTS_CONTRACT_THREAD_HARNESSES_H_
#define GRADSYNC_TESTS_CONTRACT_THREAD_HARNESSES_H_

#include <functional>

#include "tests/contract/harness.h"

namespace gradsync {

// The forms of RunJob whose ranks are threads of this process.
void RunMemoryJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body);
void RunPsJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body);
void RunTcpJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body);
void RunTrackerJob(const TestJobOptions& wanted, const std::function<void(KVStore&)>& body);

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_CONTRACT_THREAD_HARNESSES_H_
