#include "cluster/locality.h"

#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/gpu/gpu.h"
#include "core/gpu/vendor.h"
#include "core/text_file.h"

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

}  // namespace gradsync
