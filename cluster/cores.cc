#include "cluster/cores.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/address.h"
#include "base/text_file.h"
#include "core/gpu/gpu.h"
#include "core/gpu/vendor.h"

namespace gradsync {
namespace {

// Reads a file such as "0-15,64-79". Empty if there is none.
std::set<int> ReadCpuList(const std::string& path) {
  const std::string text = ReadTextFile(path).value_or("");
  std::set<int> cpus;
  for (const std::string_view range : absl::StrSplit(text, ',')) {
    const std::pair<std::string_view, std::string_view> ends = absl::StrSplit(range, '-');
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(ends.first, &first)) continue;
    if (!absl::SimpleAtoi(ends.second, &last)) last = first;
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

Locality LocalityOfNodeCpus(std::set<int> node_cpus, const std::string& root) {
  std::set<int> socket_cpus;
  for (const int cpu : node_cpus) {
    if (!socket_cpus.insert(cpu).second) continue;
    socket_cpus.merge(ReadCpuList(
        absl::StrCat(root, "/sys/devices/system/cpu/cpu", cpu, "/topology/core_siblings_list")));
  }
  return {std::move(node_cpus), std::move(socket_cpus)};
}

std::set<int> NodeCpusOfInterface(const std::filesystem::path& folder) {
  std::set<int> cpus = ReadCpuList(folder / "device/local_cpulist");
  // A virtio card is a child of its PCI device.
  if (cpus.empty()) cpus = ReadCpuList(folder / "device/../local_cpulist");
  // A bond, a bridge or a VLAN links to the interfaces below it.
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with("lower_"))
      cpus.merge(NodeCpusOfInterface(entry->path()));
  }
  return cpus;
}

// One of the numbers in a file such as "0-1,8" or "max 100000", or -1 if it is not there.
int64_t ReadNumber(const std::string& path, size_t position = 0) {
  const std::vector<std::string> words =
      absl::StrSplit(ReadTextFile(path).value_or(""), absl::ByAnyChar(" ,-"));
  int64_t number = 0;
  return position < words.size() && absl::SimpleAtoi(words[position], &number) ? number : -1;
}

std::optional<double> GroupQuotaCores(const std::string& folder, bool version2) {
  const int64_t quota_us = ReadNumber(folder + (version2 ? "cpu.max" : "cpu.cfs_quota_us"));
  const int64_t period_us =
      version2 ? ReadNumber(folder + "cpu.max", 1) : ReadNumber(folder + "cpu.cfs_period_us");
  if (quota_us <= 0 || period_us <= 0) return std::nullopt;
  return static_cast<double>(quota_us) / period_us;
}

// A process gives up the spare cores of other sockets only if it keeps this many on its own, for
// communication and for loading data.
constexpr int kEnoughSpareCores = 3;

// Each process's equal share of the cores that are not needed for compute or for a server's sums.
int SpareCoresOfEach(int cores, int workers, int threads, int servers) {
  return std::max(0, cores - workers * threads - servers) / (workers + servers);
}

// Hands out each of a host's cores once.
class CorePool {
 public:
  explicit CorePool(std::vector<Core> cores) : free_(std::move(cores)) {}

  int size() const { return free_.size(); }

  int CountAmong(const std::set<int>& cpus) const {
    return std::ranges::count_if(free_, [&](const Core& core) { return cpus.contains(core[0]); });
  }

  // Moves the first free cores among `cpus` to `taken`, until it has `count`.
  void TakeAmong(const std::set<int>& cpus, int count, std::vector<Core>& taken) {
    for (auto core = free_.begin(); core != free_.end() && std::ssize(taken) < count;) {
      if (!cpus.contains(core->front())) {
        ++core;
        continue;
      }
      taken.push_back(std::move(*core));
      core = free_.erase(core);
    }
  }

  // Likewise, wherever they are.
  void Take(int count, std::vector<Core>& taken) {
    const int missing = std::clamp<int>(count - std::ssize(taken), 0, size());
    taken.insert(taken.end(), free_.begin(), free_.begin() + missing);
    free_.erase(free_.begin(), free_.begin() + missing);
  }

 private:
  std::vector<Core> free_;
};

std::vector<Locality> LocalitiesOfWorkers(int workers, const Devices& devices) {
  if (devices.gpus.empty())
    return std::vector<Locality>(workers, workers == 1 ? devices.network_card : Locality{});
  std::vector<Locality> localities(workers);
  for (int i = 0; i < workers; ++i) localities[i] = devices.gpus[i % devices.gpus.size()];
  return localities;
}

// The spare cores of each process: fewer than the host has, if all then fit on their own sockets.
int SpareCoresNearDevices(const CorePool& pool, const std::vector<Locality>& workers, int threads,
                          int servers, const Locality& card) {
  int spare = SpareCoresOfEach(pool.size(), workers.size(), threads, servers);
  for (const Locality& worker : workers) {
    const std::set<int>& socket = worker.socket_cpus;
    const int on_socket = SpareCoresOfEach(
        pool.CountAmong(socket), std::ranges::count(workers, socket, &Locality::socket_cpus),
        threads, card.socket_cpus == socket ? servers : 0);
    if (on_socket >= kEnoughSpareCores) spare = std::min(spare, on_socket);
  }
  return spare;
}

// Fills each set up to `count` from one part of its worker's locality. Workers that have the same
// part get equal shares of it.
void TakeNearby(const std::vector<Locality>& workers, std::set<int> Locality::* part, int count,
                CorePool& pool, std::vector<std::vector<Core>>& sets) {
  for (size_t i = 0; i < workers.size(); ++i) {
    const std::set<int>& cpus = workers[i].*part;
    int rivals = 0;
    int shared_cores = pool.CountAmong(cpus);
    for (size_t j = i; j < workers.size(); ++j) {
      if (workers[j].*part != cpus) continue;
      ++rivals;
      shared_cores += sets[j].size();
    }
    pool.TakeAmong(cpus, std::min(count, shared_cores / std::max(1, rivals)), sets[i]);
  }
}

std::vector<int> CpusOfCores(std::span<const Core> cores) {
  std::vector<int> cpus;
  for (const Core& core : cores) cpus.insert(cpus.end(), core.begin(), core.end());
  return cpus;
}

}  // namespace

std::vector<Locality> LocalitiesOfGpus(const std::string& root) {
  std::vector<Locality> localities(CountGpus().value_or(0));
  for (int index = 0; index < std::ssize(localities); ++index) {
    // Unlike opening the GPU, these calls make no context, which would take some of its memory.
    const CudaCalls& cuda = **LoadCuda();
    CUdevice device = 0;
    std::array<char, 32> bus_id{};
    if (cuda.cuDeviceGet(&device, index) == CUDA_SUCCESS &&
        cuda.cuDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device) == CUDA_SUCCESS) {
      localities[index] = LocalityOfPciDevice(bus_id.data(), root);
    }
  }
  return localities;
}

Locality LocalityOfPciDevice(const std::string& bus_id, const std::string& root) {
  const std::string folder =
      absl::StrCat(root, "/sys/bus/pci/devices/", absl::AsciiStrToLower(bus_id));
  return LocalityOfNodeCpus(ReadCpuList(folder + "/local_cpulist"), root);
}

Locality LocalityOfInterface(const std::string& name, const std::string& root) {
  return LocalityOfNodeCpus(NodeCpusOfInterface(absl::StrCat(root, "/sys/class/net/", name)), root);
}

std::vector<Core> GroupIntoCores(const std::vector<int>& cpus, const std::string& root) {
  // A core is identified by its first CPU, because core_id can repeat within a package.
  std::map<std::pair<int64_t, int64_t>, Core> by_package_and_core;
  for (const int cpu : cpus) {
    const std::string folder = absl::StrCat(root, "/sys/devices/system/cpu/cpu", cpu, "/topology/");
    const int64_t package = ReadNumber(folder + "physical_package_id");
    const int64_t first_cpu = ReadNumber(folder + "thread_siblings_list");
    by_package_and_core[{package, first_cpu < 0 ? cpu : first_cpu}].push_back(cpu);
  }
  std::vector<Core> cores;
  cores.reserve(by_package_and_core.size());
  for (auto& [place, core] : by_package_and_core) cores.push_back(std::move(core));
  return cores;
}

std::optional<double> CpuQuotaCores(const std::string& root) {
  const std::string groups = ReadTextFile(root + "/proc/self/cgroup").value_or("");
  std::optional<double> lowest;
  for (const std::string_view line : absl::StrSplit(groups, '\n')) {
    // ID:CONTROLLERS:PATH, where version 2 lists no controllers.
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool version2 = fields[1].empty();
    if (!version2 && !absl::StrContains(absl::StrCat(",", fields[1], ","), ",cpu,")) continue;
    // Every ancestor's quota binds too, and a container may see its own group as the top one.
    std::string folder = absl::StrCat(root, "/sys/fs/cgroup", version2 ? "" : "/cpu");
    for (const std::string_view name : absl::StrSplit(fields[2], '/')) {
      absl::StrAppend(&folder, name, "/");
      const std::optional<double> quota = GroupQuotaCores(folder, version2);
      if (quota && (!lowest || *quota < *lowest)) lowest = quota;
    }
  }
  return lowest;
}

std::vector<Core> AllowedCores() { return GroupIntoCores(AllowedCpus()); }

int UsableCoreCount() {
  const double cores = AllowedCores().size();
  // Rounds down: a thread on part of a core is throttled, and holds the others up.
  return std::max(1, static_cast<int>(std::min(cores, CpuQuotaCores().value_or(cores))));
}

std::vector<int> CpusFor(const std::vector<Core>& cores, int workers, int threads, int servers,
                         int index, const Devices& devices) {
  CorePool pool(cores);
  if (int64_t{workers} * threads > pool.size()) return {};
  const bool servers_fit = workers * threads + servers <= pool.size();
  const std::vector<Locality> localities = LocalitiesOfWorkers(workers, devices);
  const Locality& card = devices.network_card;
  const int spare = SpareCoresNearDevices(pool, localities, threads, servers, card);

  std::vector<std::vector<Core>> sets(workers);
  TakeNearby(localities, &Locality::node_cpus, threads + spare, pool, sets);
  TakeNearby(localities, &Locality::socket_cpus, threads + spare, pool, sets);
  // Servers choose before the workers that have no nearby cores left, so they get the card's
  // socket.
  std::vector<Core> of_servers;
  if (servers_fit) pool.TakeAmong(card.socket_cpus, servers * (1 + spare), of_servers);
  for (std::vector<Core>& set : sets) pool.Take(threads + spare, set);
  if (index < workers) return CpusOfCores(sets[index]);

  const int all = cores.size();
  pool.TakeAmong(card.socket_cpus, all, of_servers);
  if (std::ssize(of_servers) < servers * (1 + std::min(spare, kEnoughSpareCores)))
    pool.Take(all, of_servers);
  if (!servers_fit) return CpusOfCores(of_servers);
  const auto start_of = [&](int server) {
    return of_servers.begin() + std::ssize(of_servers) * server / servers;
  };
  return CpusOfCores({start_of(index - workers), start_of(index - workers + 1)});
}

}  // namespace gradsync
