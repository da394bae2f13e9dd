#ifndef GRADSYNC_ALLREDUCE_NCCL_COLLECTIVE_H_
#define GRADSYNC_ALLREDUCE_NCCL_COLLECTIVE_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "allreduce/sequencer.h"
#include "core/clock.h"
#include "core/environment.h"

namespace gradsync {

// What steers NCCL, which reads only the environment. It leaves alone what the user has set, but
// for the interface if that `is_chosen` by an option. `interface` may be empty.
EnvironmentChanges NcclSettings(bool tcp_only, const std::string& interface, bool is_chosen);

// How the ranks find each other.
struct NcclWiring {
  int rank = 0;
  int workers = 0;
  // Gives every rank the bytes that rank 0 gave.
  std::function<absl::StatusOr<std::string>(const std::string&)> share;
  // An error ends the wait for the other ranks.
  std::function<absl::Status()> health;
  // Bounds each collective once it is computed, the closing, and above two minutes the connecting.
  absl::Duration timeout;
  std::vector<int> job_ranks;  // Of the workers, for messages. Empty if they are the whole job.
  std::function<absl::Time()> now = Now;
};

// NCCL's allreduce, in place on the parts of a GPU's chunks. It loads nothing until it is prepared.
std::unique_ptr<Collective> MakeNcclCollective(NcclWiring wiring);

}  // namespace gradsync

#endif  // GRADSYNC_ALLREDUCE_NCCL_COLLECTIVE_H_
