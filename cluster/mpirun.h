#ifndef GRADSYNC_CLUSTER_MPIRUN_H_
#define GRADSYNC_CLUSTER_MPIRUN_H_

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/process.h"
#include "transport/mpi_installation.h"

namespace gradsync {

// An mpirun whose --version shows Open MPI 4 or 5.
struct Mpirun {
  MpiInstallation installation;
  std::string version;  // As in "Open MPI v5.0.11".
  int major_version = 0;
};

// Returns the first of FindMpiInstallations that has such an mpirun, and has the same errors.
absl::StatusOr<Mpirun> FindMpirun(const MpiSearchHints& hints);

// Likewise for this process's environment. The first call's answer is kept.
const absl::StatusOr<Mpirun>& FindMpirun();

// These two change a command whose first word is mpirun.

// Makes mpirun listen on loopback alone, so that it can only start ranks on this machine.
void KeepMpirunOnLoopback(ProcessSpec& mpirun);

// Hides VariablesOfAnotherMpi from mpirun and its ranks. The command may then begin with `env`.
void HideAnotherMpi(const std::filesystem::path& prefix, ProcessSpec& mpirun);

// The command that starts mpirun's daemon on another host.
struct DaemonCommand {
  std::string line;                              // For a shell.
  std::map<std::string, std::string> variables;  // For that shell's environment.
};

// Reads the words that mpirun gives its ssh agent. Open MPI 5 writes the user's PMIX_MCA_* and
// PRTE_MCA_* variables among them, unescaped. This turns the first back into variables, which keeps
// them off every command line, and quotes the second.
DaemonCommand ParseDaemonCommand(std::span<const std::string> words);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_MPIRUN_H_
