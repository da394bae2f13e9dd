#ifndef GRADSYNC_CLUSTER_LAB_H_
#define GRADSYNC_CLUSTER_LAB_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/rate.h"
#include "cluster/hostfile.h"
#include "cluster/lab_network.h"
#include "cluster/process.h"
#include "job/job.h"

namespace gradsync {

// A rack's uplink is as fast as a host's link unless the job says otherwise.
inline Rate UplinkOf(const NetworkLayout& network) { return network.uplink.value_or(network.link); }

// Whether the error says that this machine cannot start a lab, or none large enough for the job.
bool IsLimitOfLab(const absl::Status& error);

// Hosts on shaped links, all on this machine. It needs no root, and leaves nothing behind however
// this process ends.
class RunningLab {
 public:
  // The workers' hosts, and then one for each dedicated server. Racks are named by numbers, and the
  // servers are spread over them in turn. This and the next two need a job with a NetworkLayout.
  static std::vector<Host> LayoutOf(const Job& job);

  // Returns LayoutOf a resolved job, or InvalidArgument if no lab could run it.
  static absl::StatusOr<std::vector<Host>> HostsFor(const Job& job);

  // The lab to start for a job that HostsFor accepts.
  static LabShape ShapeOf(const Job& job);

  // InvalidArgument, with what to change, where this system does not allow a lab.
  static absl::StatusOr<std::unique_ptr<RunningLab>> Start(const LabShape& shape);

  // The process that keeps the lab's namespaces alive.
  pid_t keeper() const { return keeper_->pid(); }

  // The lab's addresses cannot be reached from outside, so its processes find the coordinator
  // through a Unix socket. These are its two names.
  Address ControlFromOutside() const;
  static Address ControlFromInside();

 private:
  explicit RunningLab(std::unique_ptr<Process> keeper) : keeper_(std::move(keeper)) {}

  const std::unique_ptr<Process> keeper_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_LAB_H_
