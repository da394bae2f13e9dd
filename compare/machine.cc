#include "compare/machine.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/text_file.h"
#include "base/version.h"
#include "cluster/mpirun.h"

namespace gradsync {

v1::Environment DescribeEnvironment() {
  constexpr int kProtobuf = GOOGLE_PROTOBUF_VERSION;
  v1::Environment environment;
  environment.set_gradsync(Version());
  environment.set_grpc(GRADSYNC_GRPC_VERSION);
  environment.set_protobuf(
      absl::StrCat(kProtobuf / 1000000, ".", kProtobuf / 1000 % 1000, ".", kProtobuf % 1000));
  if (FindMpirun().ok()) environment.set_mpi(FindMpirun()->version);
  environment.set_cpu(ReadProcField("/proc/cpuinfo", "model name"));
  environment.set_cores(static_cast<int>(AllowedCpus().size()));
  return environment;
}

int64_t AvailableMemoryBytes() {
  int64_t bytes = std::numeric_limits<int64_t>::max();
  if (int64_t kib = 0; std::istringstream(ReadProcField("/proc/meminfo", "MemAvailable")) >> kib) {
    bytes = kib * 1024;
  }
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace gradsync
