#ifndef GRADSYNC_RUNTIME_MACHINE_WATCH_H_
#define GRADSYNC_RUNTIME_MACHINE_WATCH_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "control/link_watch.h"
#include "control/ticker.h"
#include "core/mutex.h"
#include "proto/job.pb.h"
#include "proto/report.pb.h"
#include "runtime/thread_times.h"

namespace gradsync {

// Watches, from its creation on, for signs that the machine rather than the link sets a figure.
class MachineWatch {
 public:
  // `cpus` are those at the job's disposal.
  MachineWatch(const v1::Job& job, int rank, std::vector<int> cpus);

  // What has left this host's interface. Zero outside the lab, where others may use it too.
  int64_t WireBytes() const;

  // What this process has sent over TCP, and to which address.
  std::vector<v1::LinkUse> Links() const;

  // How busy those CPUs were, and for how much of the time they were over 90% busy. Rank 0
  // samples it, in the lab and in replay; otherwise it is zero.
  v1::CpuLoad Cpu();

  // Gives a rank's result all of the above and its threads' times, for the steps that it has taken
  // meanwhile.
  void AddTo(v1::RankResult& result, int64_t steps);

 private:
  void Sample();

  const std::vector<int> cpus_;
  // Then a process cannot move to an idle CPU, and one busy CPU is enough to hold the job back.
  const bool pinned_;
  const std::optional<int64_t> wire_bytes_at_start_;
  const std::map<int, Sending> sending_at_start_ = SendingSoFar();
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
