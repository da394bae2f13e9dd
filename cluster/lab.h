#ifndef GRADSYNC_CLUSTER_LAB_H_
#define GRADSYNC_CLUSTER_LAB_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/hostfile.h"
#include "cluster/process.h"
#include "control/address.h"
#include "proto/job.pb.h"

namespace gradsync {

// Hosts on shaped links, all on this machine. It needs no root, and leaves nothing behind however
// this process ends.
class Lab {
 public:
  // A host for each worker and each dedicated server of a resolved job that has a link.
  // InvalidArgument if no lab could run it.
  static absl::StatusOr<std::vector<Host>> HostsFor(const v1::Job& job);

  // InvalidArgument, with what to change, where this system does not allow a lab.
  static absl::StatusOr<std::unique_ptr<Lab>> Start(int hosts, int64_t bytes_per_second);

  // The process that holds the namespaces.
  pid_t keeper() const { return keeper_->pid(); }

  // The lab's addresses cannot be reached from outside, so its processes find the coordinator
  // through a Unix socket. These are its two names.
  Address ControlFromOutside() const;
  static Address ControlFromInside();

 private:
  explicit Lab(std::unique_ptr<Process> keeper) : keeper_(std::move(keeper)) {}

  const std::unique_ptr<Process> keeper_;
};

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_LAB_H_
