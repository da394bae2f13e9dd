#include "cluster/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/text_file.h"

namespace gradsync {
namespace {

// Linux's own limit. One cpu_set_t holds only 1024.
constexpr int kMaxCpus = 8192;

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

std::vector<int> CpusOfCores(const std::vector<Core>& cores, int first, int end) {
  std::vector<int> cpus;
  for (int i = first; i < end; ++i) cpus.insert(cpus.end(), cores[i].begin(), cores[i].end());
  return cpus;
}

}  // namespace

std::vector<Core> GroupIntoCores(const std::vector<int>& cpus, const std::string& root) {
  // A core goes by its first CPU, because core_id can repeat within a package.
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

std::vector<Core> AllowedCores() {
  cpu_set_t mask[kMaxCpus / CPU_SETSIZE];
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return {};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask)) cpus.push_back(cpu);
  }
  return GroupIntoCores(cpus);
}

int UsableCoreCount() {
  const double cores = AllowedCores().size();
  // Rounds down: a thread on part of a core is throttled, and holds the others up.
  return std::max(1, static_cast<int>(std::min(cores, CpuQuotaCores().value_or(cores))));
}

std::vector<int> CpusFor(const std::vector<Core>& cores, int workers, int threads, int servers,
                         int index) {
  const int count = cores.size();
  if (int64_t{workers} * threads > count) return {};
  const int spare = count - workers * threads - servers;
  const int per_worker = threads + std::max(0, spare) / (workers + servers);
  if (index < workers) return CpusOfCores(cores, index * per_worker, (index + 1) * per_worker);

  const int first = workers * per_worker;
  if (spare < 0) return CpusOfCores(cores, first, count);
  const auto start_of = [&](int server) { return first + (count - first) * server / servers; };
  return CpusOfCores(cores, start_of(index - workers), start_of(index - workers + 1));
}

}  // namespace gradsync
