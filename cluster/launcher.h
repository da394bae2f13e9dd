#ifndef GRADSYNC_CLUSTER_LAUNCHER_H_
#define GRADSYNC_CLUSTER_LAUNCHER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "job/job.h"
#include "proto/report.pb.h"

namespace gradsync {

// The results of one successful launch.
struct Outcome {
  std::vector<v1::RankResult> ranks;  // In rank order.
  int worker_hosts = 1;               // Hosts that ran a worker.
  int hosts = 1;                      // Hosts that ran anything.
  std::vector<int64_t> server_peak_rss_bytes;
  // The machine of each dedicated server whose host runs no worker.
  std::vector<std::string> lone_server_machines;
  bool stopped = false;  // Its training ended early, by a signal.
};

// Starts jobs on this machine, in its lab, on the hosts of a hostfile or on Slurm's nodes, and sees
// them to their end.
class Launcher {
 public:
  // Gets progress reports on one thread, where it may block. Gets heartbeats one at a time on other
  // threads, where it must not block.
  using ReportCallback = std::function<void(const v1::Report&)>;

  // Finds the job's hosts, if it has a hostfile, and checks every host's program, version and data.
  // For a job in the lab, checks that a lab can start. What the user must mend is InvalidArgument.
  //
  // The job need not be resolved: a Sweep's `base` will do. Of a Lab, no field is read.
  static absl::StatusOr<std::unique_ptr<Launcher>> Create(const Job& job,
                                                          std::stop_token stop = {});

  virtual ~Launcher() = default;

  // How many workers of `threads` threads get cores of their own: the hosts' slots, or what
  // this machine's cores allow. At least 1.
  virtual int Capacity(int threads) const = 0;

  // The most workers that each get a GPU of their own, or what is missing if no host has one.
  virtual absl::StatusOr<int> GpuCapacity() const { return absl::NotFoundError("there is no GPU"); }

  // InvalidArgument if the hosts cannot take this resolved job.
  virtual absl::Status Check(const Job& job) const = 0;

  // Runs the workers and servers of one resolved job. A failure names the process that caused it;
  // Cancelled means that `stop`, or a stop signal to any process, ended the job. Nothing is left
  // running either way. A `train` that has begun its steps is not cancelled, but saves and stops.
  virtual absl::StatusOr<Outcome> Run(const Assignment& assignment,
                                      const ReportCallback& on_report) = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_LAUNCHER_H_
