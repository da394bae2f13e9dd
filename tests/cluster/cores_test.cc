#include "cluster/cores.h"

#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "gtest/gtest.h"

namespace gradsync {
namespace {

using Sets = std::vector<std::vector<int>>;

// Every process's CPUs on a host whose cores have one CPU each.
Sets Plan(int core_count, int workers, int threads, int servers) {
  std::vector<Core> cores(core_count);
  for (int i = 0; i < core_count; ++i) cores[i] = {i};
  Sets sets(workers + servers);
  for (int i = 0; i < workers + servers; ++i) {
    sets[i] = CpusFor(cores, workers, threads, servers, i);
  }
  return sets;
}

TEST(CpusForTest, SharesOutSpareCores) {
  EXPECT_EQ(Plan(3, 2, 1, 1), (Sets{{0}, {1}, {2}}));
  EXPECT_EQ(Plan(5, 2, 1, 0), (Sets{{0, 1}, {2, 3}}));
  EXPECT_EQ(Plan(11, 2, 2, 2), (Sets{{0, 1, 2}, {3, 4, 5}, {6, 7}, {8, 9, 10}}));
  EXPECT_EQ(Plan(3, 0, 4, 2), (Sets{{0}, {1, 2}}));
}

TEST(CpusForTest, PinsOnlyWhatFits) {
  EXPECT_EQ(Plan(4, 2, 1, 3), (Sets{{0}, {1}, {2, 3}, {2, 3}, {2, 3}}));
  EXPECT_EQ(Plan(2, 2, 1, 1), (Sets{{0}, {1}, {}}));
  EXPECT_EQ(Plan(3, 2, 2, 1), Sets(3));
}

TEST(CpusForTest, KeepsACoresCpusTogether) {
  EXPECT_EQ(CpusFor({{0, 2}, {1, 3}}, 2, 1, 0, 1), (std::vector{1, 3}));
}

TEST(AllowedCoresTest, FollowsTheAffinityMask) {
  ASSERT_FALSE(AllowedCores().empty());
  const int cpu = AllowedCores().back().back();
  std::thread([cpu] {
    cpu_set_t mask{};
    CPU_SET(cpu, &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof mask, &mask), 0);
    EXPECT_EQ(AllowedCores(), Sets{{cpu}});
    EXPECT_EQ(UsableCoreCount(), 1);
  }).join();
}

class SystemFilesTest : public testing::Test {
 protected:
  ~SystemFilesTest() override { std::filesystem::remove_all(root); }

  void Write(const std::string& path, const std::string& line) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << line << "\n";
  }

  const std::string root = testing::TempDir() + "cores-" + std::to_string(getpid());
};

TEST_F(SystemFilesTest, GroupsSiblingsByPackage) {
  EXPECT_EQ(GroupIntoCores({0, 4}, root), (Sets{{0}, {4}}));
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/";
    Write(folder + "physical_package_id", std::to_string(cpu % 2));
    Write(folder + "thread_siblings_list",
          std::to_string(cpu % 4) + "," + std::to_string(cpu % 4 + 4));
  }
  EXPECT_EQ(GroupIntoCores({0, 1, 2, 4, 5, 7}, root), (Sets{{0, 4}, {2}, {1, 5}, {7}}));
}

TEST_F(SystemFilesTest, TakesTheLowestVersion2Quota) {
  Write("/proc/self/cgroup", "0::/pod/job");
  Write("/sys/fs/cgroup/pod/job/cpu.max", "max 100000");
  EXPECT_EQ(CpuQuotaCores(root), std::nullopt);
  Write("/sys/fs/cgroup/pod/job/cpu.max", "400000 100000");
  Write("/sys/fs/cgroup/pod/cpu.max", "250000 100000");
  EXPECT_EQ(CpuQuotaCores(root), 2.5);
}

TEST_F(SystemFilesTest, FindsAContainersVersion1Quota) {
  Write("/proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(CpuQuotaCores(root), std::nullopt);
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(CpuQuotaCores(root), 0.5);
}

}  // namespace
}  // namespace gradsync
