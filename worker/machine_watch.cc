#include "worker/machine_watch.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/clock.h"

namespace gradsync {
namespace {

// Of all CPUs together. The kernel measures idle time exactly, but only samples busy time.
double IdleSeconds() {
  std::string label;
  int64_t user = 0, nice = 0, system = 0, idle = 0, waiting = 0;
  std::ifstream("/proc/stat") >> label >> user >> nice >> system >> idle >> waiting;
  return static_cast<double>(idle + waiting) / sysconf(_SC_CLK_TCK);
}

// Loopback aside.
int64_t InterfaceBytesSent() {
  constexpr size_t kSentColumn = 9;
  int64_t total = 0;
  std::ifstream table("/proc/self/net/dev");
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string> columns =
        absl::StrSplit(line, absl::ByAnyChar(" :"), absl::SkipEmpty());
    int64_t bytes = 0;
    if (columns.size() > kSentColumn && columns[0] != "lo" &&
        absl::SimpleAtoi(columns[kSentColumn], &bytes)) {
      total += bytes;
    }
  }
  return total;
}

}  // namespace

MachineWatch::MachineWatch(const v1::Job& job, int rank, int cpus)
    : cpus_(cpus),
      wire_bytes_at_start_(job.link().empty() ? std::nullopt : std::optional(InterfaceBytesSent())),
      sampled_at_(Now()),
      idle_seconds_(IdleSeconds()) {
  if (rank == 0 && !(job.link().empty() && job.profile().empty())) {
    ticker_.emplace([this](absl::Duration) { Sample(); });
  }
}

int64_t MachineWatch::WireBytes() const {
  return wire_bytes_at_start_ ? InterfaceBytesSent() - *wire_bytes_at_start_ : 0;
}

v1::CpuLoad MachineWatch::Cpu() {
  MutexLock lock(mutex_);
  v1::CpuLoad load;
  if (watched_seconds_ > 0) {
    load.set_mean(std::clamp(busy_seconds_ / watched_seconds_, 0.0, 1.0));
    load.set_saturated_share(saturated_seconds_ / watched_seconds_);
  }
  return load;
}

void MachineWatch::Sample() {
  MutexLock lock(mutex_);
  const absl::Time now = Now();
  const double seconds = absl::ToDoubleSeconds(now - std::exchange(sampled_at_, now));
  const double idle_before = std::exchange(idle_seconds_, IdleSeconds());
  const double busy_cpus = sysconf(_SC_NPROCESSORS_ONLN) - (idle_seconds_ - idle_before) / seconds;
  const double load = busy_cpus / cpus_;
  watched_seconds_ += seconds;
  busy_seconds_ += load * seconds;
  if (load > 0.9) saturated_seconds_ += seconds;
}

}  // namespace gradsync
