#ifndef GRADSYNC_RUNTIME_MACHINE_WATCH_H_
#define GRADSYNC_RUNTIME_MACHINE_WATCH_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "base/ticker.h"
#include "control/link_watch.h"
#include "proto/report.pb.h"

namespace gradsync {

// Measures, from its creation on, how long this process's threads run and how long they queue for a
// CPU. Threads that have ended are left out. All is zero if the kernel keeps no such statistics.
class ThreadTimer {
 public:
  v1::ThreadTimes PerStep(int64_t steps) const;

 private:
  struct Totals {
    int64_t running_ns = 0;
    int64_t queued_ns = 0;
  };

  // By thread id.
  static std::map<std::string, Totals> ReadTotals();

  const std::map<std::string, Totals> at_start_ = ReadTotals();
};

// Measures, from its creation on, the load on CPUs and links. That shows whether this machine, and
// not the network, limited a run.
class MachineWatch {
 public:
  struct Settings {
    int workers = 1;
    bool in_lab = false;
    bool samples_cpu = false;  // Set in the lab and in replay, where no thread spins.
  };

  // `cpus` are those that the job may use.
  MachineWatch(const Settings& settings, int rank, std::vector<int> cpus);

  // The bytes that have left this host's interface. Zero outside the lab, because other programs
  // may use a real interface too.
  int64_t WireBytes() const;

  // How busy those CPUs were, and for how much of the time they were over 90% busy. Zero except
  // on rank 0 with `samples_cpu`.
  v1::CpuLoad Cpu();

  // Adds those two, the threads' times and the use of each TCP link to `result`. The rank has taken
  // `steps` steps since the watch began.
  void AddTo(v1::RankResult& result, int64_t steps);

 private:
  void Sample();
  void AddLinks(v1::RankResult& result) const;

  const std::vector<int> cpus_;
  // A pinned process cannot move to an idle CPU, so one busy CPU is enough to hold the job back.
  const bool pinned_;
  const std::optional<int64_t> wire_bytes_at_start_;
  const std::map<int, TcpSendStats> sending_at_start_ = ReadTcpSendStats();
  const ThreadTimer thread_timer_;
  Mutex mutex_;
  absl::Time sampled_at_ ABSL_GUARDED_BY(mutex_);
  std::vector<double> idle_seconds_ ABSL_GUARDED_BY(mutex_);
  double watched_seconds_ ABSL_GUARDED_BY(mutex_) = 0;
  double busy_seconds_ ABSL_GUARDED_BY(mutex_) = 0;
  double saturated_seconds_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<Ticker> ticker_;
};

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_MACHINE_WATCH_H_
