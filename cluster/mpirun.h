#ifndef GRADSYNC_CLUSTER_MPIRUN_H_
#define GRADSYNC_CLUSTER_MPIRUN_H_

#include <string>

#include "absl/status/statusor.h"
#include "transport/mpi_installation.h"

namespace gradsync {

// An mpirun that has said that it is Open MPI 4's or 5's.
struct Mpirun {
  MpiInstallation installation;
  std::string version;  // As in "Open MPI v5.0.11".
  int major_version = 0;
};

// The first such among FindMpiInstallations, with the same errors.
absl::StatusOr<Mpirun> FindMpirun(const MpiClues& clues);

// By this process's clues, as they were at the first call.
const absl::StatusOr<Mpirun>& FindMpirun();

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_MPIRUN_H_
