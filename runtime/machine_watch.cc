#include "runtime/machine_watch.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/address.h"
#include "base/clock.h"
#include "base/interfaces.h"

namespace gradsync {
namespace {

// The idle time of each of `cpus`. The kernel measures idle time exactly, but only samples busy
// time.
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

// Adds up all interfaces but loopback.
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

v1::ThreadTimes ThreadTimer::PerStep(int64_t steps) const {
  // /proc may be that of another PID namespace than getpid's.
  const std::string main_thread = std::to_string(VisiblePid());
  const double scale = 1e-9 / static_cast<double>(steps);
  v1::ThreadTimes times;
  for (const auto& [thread, now] : ReadTotals()) {
    const Totals start = at_start_.contains(thread) ? at_start_.at(thread) : Totals{};
    const double running = scale * static_cast<double>(now.running_ns - start.running_ns);
    const double queued = scale * static_cast<double>(now.queued_ns - start.queued_ns);
    if (thread == main_thread) {
      times.set_main_queued_seconds(queued);
    } else {
      times.set_others_queued_seconds(times.others_queued_seconds() + queued);
      times.set_others_running_seconds(times.others_running_seconds() + running);
    }
  }
  return times;
}

std::map<std::string, ThreadTimer::Totals> ThreadTimer::ReadTotals() {
  std::map<std::string, Totals> threads;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/task", error), end; entry != end;
       entry.increment(error)) {
    Totals totals;
    if (std::ifstream(entry->path() / "schedstat") >> totals.running_ns >> totals.queued_ns)
      threads[entry->path().filename().string()] = totals;
  }
  return threads;
}

MachineWatch::MachineWatch(const Settings& settings, int rank, std::vector<int> cpus)
    : cpus_(std::move(cpus)),
      pinned_(std::ssize(cpus_) >= settings.workers),
      wire_bytes_at_start_(settings.in_lab ? std::optional(InterfaceBytesSent()) : std::nullopt),
      sampled_at_(Now()),
      idle_seconds_(IdleSeconds(cpus_)) {
  if (rank == 0 && settings.samples_cpu) ticker_.emplace([this](absl::Duration) { Sample(); });
}

int64_t MachineWatch::WireBytes() const {
  return wire_bytes_at_start_ ? InterfaceBytesSent() - *wire_bytes_at_start_ : 0;
}

void MachineWatch::AddLinks(v1::RankResult& result) const {
  std::vector<v1::LinkUse> links;
  for (const auto& [fd, sending] : ReadTcpSendStats()) {
    const auto earlier = sending_at_start_.find(fd);
    const TcpSendStats start =
        earlier != sending_at_start_.end() ? earlier->second : TcpSendStats{};
    auto link = std::ranges::find(links, sending.address, &v1::LinkUse::address);
    if (link == links.end()) link = links.emplace(link);
    link->set_address(sending.address);
    link->set_bytes(link->bytes() + sending.bytes - start.bytes);
    link->set_busy_seconds(link->busy_seconds() + absl::ToDoubleSeconds(sending.busy - start.busy));
  }
  result.mutable_links()->Add(links.begin(), links.end());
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
  AddLinks(result);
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
