#ifndef GRADSYNC_CLUSTER_MPIRUN_ISOLATION_H_
#define GRADSYNC_CLUSTER_MPIRUN_ISOLATION_H_

#include <filesystem>

#include "cluster/process.h"

namespace gradsync {

// Each of these changes a command whose first word is mpirun.

// Makes mpirun listen on loopback alone, so that it can only start ranks on this machine.
void KeepMpirunOnLoopback(ProcessSpec& mpirun);

// Hides VariablesOfAnotherMpi from mpirun and its ranks. The first word may then be another.
void HideAnotherMpi(const std::filesystem::path& prefix, ProcessSpec& mpirun);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_MPIRUN_ISOLATION_H_
