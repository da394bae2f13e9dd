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

// Takes the libmpi that the process already has, or else that of the first of FindMpiInstallations.
// Fails unless it is Open MPI 4 or 5, and suits the mpirun that started the process. Only the first
// call does anything.
absl::Status LoadMpi();

// Whether LoadMpi would find a library to try.
bool IsMpiAtHand();

// Only after LoadMpi has succeeded.
const MpiLibrary& Mpi();

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_LIBRARY_H_
