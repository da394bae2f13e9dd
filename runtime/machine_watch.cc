#include "runtime/machine_watch.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "control/interfaces.h"
#include "core/clock.h"

namespace gradsync {
namespace {

// Of each of `cpus`. The kernel measures idle time exactly, but only samples busy time.
std::vector<double> IdleSeconds(const std::vector<int>& cpus) {
  std::vector<double> seconds;
  std::ifstream table("/proc/stat");
  for (std::string line; std::getline(table, line) && line.starts_with("cpu");) {
    std::string label;
    int64_t user = 0, nice = 0, system = 0, idle = 0, waiting = 0;
    std::istringstream(line) >> label >> user >> nice >> system >> idle >> waiting;
    if (int cpu = 0; absl::SimpleAtoi(label.substr(3), &cpu) && std::ranges::count(cpus, cpu) > 0) {
      seconds.push_back(static_cast<double>(idle + waiting) / sysconf(_SC_CLK_TCK));
    }
  }
  return seconds;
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

MachineWatch::MachineWatch(const v1::Job& job, int rank, std::vector<int> cpus)
    : cpus_(std::move(cpus)),
      pinned_(std::ssize(cpus_) >= job.workers()),
      wire_bytes_at_start_(job.link().empty() ? std::nullopt : std::optional(InterfaceBytesSent())),
      sampled_at_(Now()),
      idle_seconds_(IdleSeconds(cpus_)) {
  if (rank == 0 && !(job.link().empty() && job.profile().empty())) {
    ticker_.emplace([this](absl::Duration) { Sample(); });
  }
}

int64_t MachineWatch::WireBytes() const {
  return wire_bytes_at_start_ ? InterfaceBytesSent() - *wire_bytes_at_start_ : 0;
}

std::vector<v1::LinkUse> MachineWatch::Links() const {
  std::vector<v1::LinkUse> links;
  for (const auto& [fd, sending] : SendingSoFar()) {
    const auto earlier = sending_at_start_.find(fd);
    const Sending start = earlier != sending_at_start_.end() ? earlier->second : Sending{};
    auto link = std::ranges::find(links, sending.address, &v1::LinkUse::address);
    if (link == links.end()) link = links.emplace(link);
    link->set_address(sending.address);
    link->set_bytes(link->bytes() + sending.bytes - start.bytes);
    link->set_busy_seconds(link->busy_seconds() + absl::ToDoubleSeconds(sending.busy - start.busy));
  }
  return links;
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

void MachineWatch::AddTo(v1::RankResult& result, int64_t steps) {
  result.set_wire_bytes_per_step(WireBytes() / steps);
  *result.mutable_cpu() = Cpu();
  *result.mutable_thread_times() = thread_timer_.PerStep(steps);
  for (const v1::LinkUse& link : Links()) *result.add_links() = link;
  for (const std::string& address : HostAddresses()) result.add_addresses(address);
}

void MachineWatch::Sample() {
  MutexLock lock(mutex_);
  const absl::Time now = Now();
  const double seconds = absl::ToDoubleSeconds(now - std::exchange(sampled_at_, now));
  const std::vector<double> idle_before = std::exchange(idle_seconds_, IdleSeconds(cpus_));
  if (idle_before.size() != idle_seconds_.size()) return;
  double load = 0;
  double busiest = 0;
  for (size_t i = 0; i < idle_before.size(); ++i) {
    const double busy = 1 - (idle_seconds_[i] - idle_before[i]) / seconds;
    load += busy / idle_before.size();
    busiest = std::max(busiest, busy);
  }
  watched_seconds_ += seconds;
  busy_seconds_ += load * seconds;
  // Idle time is counted in hundredths of a second, so one CPU's load moves in steps of 10%.
  if (load > 0.9 || (pinned_ && busiest > 0.95)) saturated_seconds_ += seconds;
}

}  // namespace gradsync
