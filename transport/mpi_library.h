#ifndef GRADSYNC_TRANSPORT_MPI_LIBRARY_H_
#define GRADSYNC_TRANSPORT_MPI_LIBRARY_H_

// Nothing links libmpi. It is loaded when a job first needs it, and stays until the process ends.

#include <filesystem>

#include "absl/status/status.h"
#include "transport/mpi_abi.h"

namespace gradsync {

struct MpiLibrary : MpiSymbols {
  std::filesystem::path prefix;
  int major_version = 0;  // 4 or 5.
};

// Uses the libmpi that the process has already loaded, or else loads the first that
// FindMpiInstallations returns. Fails unless it is Open MPI 4 or 5, and matches the mpirun that
// started the process. Later calls return the first call's result.
absl::Status LoadMpi();

// Whether LoadMpi would find a library to try.
bool IsMpiAvailable();

// Requires that LoadMpi has succeeded.
const MpiLibrary& Mpi();

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_LIBRARY_H_
