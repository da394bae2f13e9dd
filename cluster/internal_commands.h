#ifndef GRADSYNC_CLUSTER_INTERNAL_COMMANDS_H_
#define GRADSYNC_CLUSTER_INTERNAL_COMMANDS_H_

#include <span>
#include <string>

#include "worker/trainer.h"

namespace gradsync {

// Runs `gradsync internal ARGUMENTS`, which is what a launcher starts in other processes, and
// returns its exit status. These commands are no part of the public surface.
int RunInternalCommand(std::span<const std::string> arguments, const TrainerFactory& make_trainer);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_INTERNAL_COMMANDS_H_
