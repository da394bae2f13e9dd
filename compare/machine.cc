#include "compare/machine.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/version.h"
#include "cluster/mpirun.h"

namespace gradsync {
namespace {

// The value on the first "key: value" line of a file; empty if there is none.
std::string ReadField(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "";
}

}  // namespace

v1::Environment DescribeEnvironment() {
  constexpr int kProtobuf = GOOGLE_PROTOBUF_VERSION;
  v1::Environment environment;
  environment.set_gradsync(Version());
  environment.set_grpc(GRADSYNC_GRPC_VERSION);
  environment.set_protobuf(
      absl::StrCat(kProtobuf / 1000000, ".", kProtobuf / 1000 % 1000, ".", kProtobuf % 1000));
  if (FindMpirun().ok()) environment.set_mpi(FindMpirun()->version);
  environment.set_cpu(ReadField("/proc/cpuinfo", "model name"));
  if (cpu_set_t cores; sched_getaffinity(0, sizeof(cores), &cores) == 0) {
    environment.set_cores(CPU_COUNT(&cores));
  }
  return environment;
}

int64_t AvailableMemoryBytes() {
  int64_t bytes = std::numeric_limits<int64_t>::max();
  if (int64_t kib = 0; std::istringstream(ReadField("/proc/meminfo", "MemAvailable")) >> kib) {
    bytes = kib * 1024;
  }
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace gradsync
