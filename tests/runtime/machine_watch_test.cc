#include "runtime/machine_watch.h"

#include <sched.h>

#include <ctime>
#include <latch>
#include <thread>

#include "gtest/gtest.h"

namespace gradsync {
namespace {

void ComputeForOneTenthOfASecond() {
  const auto cpu_seconds = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  const double end = cpu_seconds() + 0.1;
  while (cpu_seconds() < end) {
  }
}

TEST(ThreadTimer, TwoThreadsOnOneCpuQueueForEachOther) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);

  const ThreadTimer timer;
  std::latch computed(1);
  std::latch measured(1);
  const std::jthread other([&] {
    ComputeForOneTenthOfASecond();
    computed.count_down();
    measured.wait();
  });
  ComputeForOneTenthOfASecond();
  computed.wait();
  const v1::ThreadTimes times = timer.PerStep(/*steps=*/10);
  measured.count_down();
  ASSERT_EQ(sched_setaffinity(0, sizeof(allowed), &allowed), 0);

  // These are CPU times and lower bounds, which a busy machine does not change.
  EXPECT_NEAR(times.others_running_seconds(), 0.01, 0.004);
  EXPECT_GT(times.main_queued_seconds(), 0);
  EXPECT_GT(times.main_queued_seconds() + times.others_queued_seconds(), 0.005);
}

}  // namespace
}  // namespace gradsync
