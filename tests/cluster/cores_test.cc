#include "cluster/cores.h"

#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "gtest/gtest.h"

namespace gradsync {
namespace {

using Sets = std::vector<std::vector<int>>;

// Every process's CPUs on a host whose cores have one CPU each.
Sets Plan(int core_count, int workers, int threads, int servers, const Devices& devices = {}) {
  std::vector<Core> cores(core_count);
  for (int i = 0; i < core_count; ++i) cores[i] = {i};
  Sets sets(workers + servers);
  for (int i = 0; i < workers + servers; ++i) {
    sets[i] = CpusFor(cores, workers, threads, servers, i, devices);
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

// On a host with two sockets of 8 cores, each of which has two NUMA nodes.
Locality OnNode(int node) {
  Locality locality;
  for (int cpu = 0; cpu < 16; ++cpu) {
    if (cpu / 4 == node) locality.node_cpus.insert(cpu);
    if (cpu / 8 == node / 2) locality.socket_cpus.insert(cpu);
  }
  return locality;
}

TEST(CpusForTest, PutsEachWorkerOnItsGpusNodeAndThenOnItsSocket) {
  EXPECT_EQ(Plan(16, 4, 1, 0, {{OnNode(3), OnNode(1), OnNode(2), OnNode(0)}}),
            (Sets{{12, 13, 14, 15}, {4, 5, 6, 7}, {8, 9, 10, 11}, {0, 1, 2, 3}}));
  EXPECT_EQ(Plan(16, 4, 1, 0, {{OnNode(3), OnNode(0)}}),
            (Sets{{12, 13, 8, 9}, {0, 1, 4, 5}, {14, 15, 10, 11}, {2, 3, 6, 7}}));
}

TEST(CpusForTest, GivesUpTheOtherSocketOnlyIfEnoughSpareCoresRemain) {
  EXPECT_EQ(Plan(16, 2, 1, 0, {{OnNode(2), OnNode(3), OnNode(0), OnNode(1)}}),
            (Sets{{8, 9, 10, 11}, {12, 13, 14, 15}}));
  EXPECT_EQ(Plan(16, 4, 1, 0, {{OnNode(2), OnNode(3)}}),
            (Sets{{8, 9, 0, 1}, {12, 13, 2, 3}, {10, 11, 4, 5}, {14, 15, 6, 7}}));
  // A scheduler may allow none of the GPU's cores.
  EXPECT_EQ(Plan(4, 2, 1, 0, {{OnNode(3)}}), Plan(4, 2, 1, 0));
}

TEST(CpusForTest, PutsServersAndALoneCpuWorkerOnTheNetworkCardsSocket) {
  const Devices card = {.network_card = OnNode(2)};
  EXPECT_EQ(Plan(16, 0, 1, 2, card), (Sets{{8, 9, 10, 11}, {12, 13, 14, 15}}));
  EXPECT_EQ(Plan(16, 1, 1, 1, card), (Sets{{8, 9, 10, 11}, {12, 13, 14, 15}}));
  EXPECT_EQ(Plan(16, 2, 1, 0, card), Plan(16, 2, 1, 0));
  EXPECT_EQ(Plan(16, 1, 1, 1, {{OnNode(3)}, OnNode(0)}),
            (Sets{{12, 13, 14, 15, 8, 9, 10, 11}, {0, 1, 2, 3, 4, 5, 6, 7}}));
}

TEST(CpusForTest, KeepsSetsDisjointAndWorkersEqualWhereverTheDevicesAre) {
  for (int layout = 0; layout < 64; ++layout) {
    const Devices devices = {{OnNode(layout % 4), OnNode(layout / 4 % 4)}, OnNode(layout / 16)};
    for (int shape = 0; shape < 36; ++shape) {
      const int workers = 1 + shape % 4;
      const int threads = 1 + shape / 4 % 3;
      const Sets sets = Plan(16, workers, threads, /*servers=*/shape / 12, devices);
      std::set<int> used;
      for (int i = 0; i < std::ssize(sets); ++i) {
        ASSERT_GE(std::ssize(sets[i]), i < workers ? threads : 1) << layout << " " << shape;
        ASSERT_TRUE(i >= workers || sets[i].size() == sets[0].size()) << layout << " " << shape;
        for (const int cpu : sets[i]) ASSERT_TRUE(used.insert(cpu).second);
      }
    }
  }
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

TEST_F(SystemFilesTest, FindsTheNodeAndSocketOfGpusAndNetworkCards) {
  for (int cpu = 0; cpu < 8; ++cpu) {
    Write("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/core_siblings_list",
          cpu % 4 < 2 ? "0-1,4-5" : "2-3,6-7");
  }
  const std::string near = "/sys/bus/pci/devices/0000:3b:00.0";
  const std::string far = "/sys/bus/pci/devices/0000:af:00.0";
  Write(near + "/local_cpulist", "0,4");
  Write(far + "/local_cpulist", "3,7");
  Write(far + "/virtio0/status", "15");
  const auto link = [&](const std::string& name, const std::string& target) {
    const std::filesystem::path path = root + "/sys/class/net/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::filesystem::create_directory_symlink(root + target, path);
  };
  link("ib0/device", near);
  link("eth0/device", far + "/virtio0");
  link("vlan7/lower_ib0", "/sys/class/net/ib0");
  link("bond0/lower_ib0", "/sys/class/net/ib0");
  link("bond0/lower_eth0", "/sys/class/net/eth0");

  const Locality first = {{0, 4}, {0, 1, 4, 5}};
  const Locality second = {{3, 7}, {2, 3, 6, 7}};
  EXPECT_EQ(LocalityOfPciDevice("0000:AF:00.0", root), second);
  EXPECT_EQ(LocalityOfPciDevice("0000:01:00.0", root), Locality{});
  EXPECT_EQ(LocalityOfInterface("ib0", root), first);
  EXPECT_EQ(LocalityOfInterface("vlan7", root), first);
  EXPECT_EQ(LocalityOfInterface("eth0", root), second);
  EXPECT_EQ(LocalityOfInterface("bond0", root).socket_cpus.size(), 8U);
  EXPECT_EQ(LocalityOfInterface("lo", root), Locality{});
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
