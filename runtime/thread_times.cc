#include "runtime/thread_times.h"

#include <filesystem>
#include <fstream>
#include <system_error>

namespace gradsync {

v1::ThreadTimes ThreadTimer::PerStep(int64_t steps) const {
  std::error_code ignored;
  // /proc may be that of another PID namespace than getpid's.
  const std::string main_thread = std::filesystem::read_symlink("/proc/self", ignored).string();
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

}  // namespace gradsync
