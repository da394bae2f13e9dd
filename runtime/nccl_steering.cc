#include "runtime/nccl_steering.h"

#include "allreduce/nccl_collective.h"
#include "control/interfaces.h"
#include "core/environment.h"
#include "core/status_macros.h"
#include "runtime/option_checks.h"

namespace gradsync {

absl::Status SteerNccl(const Options& options, bool has_started) {
  RETURN_IF_ERROR(CheckOptions(options));
  Interface chosen;
  if (!options.interface.empty()) {
    ASSIGN_OR_RETURN(chosen, FindInterface(options.interface));
  }
  const EnvironmentChanges undo = ChangeEnvironment(
      NcclSettings(options.transport == Transport::kTcp, chosen.name, /*is_chosen=*/true));
  if (!has_started || undo.empty()) return absl::OkStatus();
  ChangeEnvironment(undo);
  const bool uses_nccl =
      options.mode == Mode::kAllreduce &&
      (options.algorithm == Algorithm::kAuto || options.algorithm == Algorithm::kNccl);
  if (!uses_nccl) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the interface and the transport can no longer steer NCCL, which torch.distributed has "
      "started; call gradsync.init() before the process group is first used");
}

}  // namespace gradsync
