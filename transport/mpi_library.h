#ifndef GRADSYNC_TRANSPORT_MPI_LIBRARY_H_
#define GRADSYNC_TRANSPORT_MPI_LIBRARY_H_

// The installation of Open MPI that this process has loaded.

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gradsync {

// The mpirun that belongs to it.
std::string MpirunPath();

// The names of the set variables, such as OPAL_PREFIX, that lead to another installation's files.
// Containers and modules set them for their own Open MPI, and ours would obey them too.
std::vector<std::string> VariablesOfAnotherMpi();

// Makes Open MPI's TCP transport call BindOnLoopback in place of bind. No other library in the
// process is affected. Call it before MPI starts.
absl::Status KeepMpiOnLoopback();

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_LIBRARY_H_
