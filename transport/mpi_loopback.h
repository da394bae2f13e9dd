#ifndef GRADSYNC_TRANSPORT_MPI_LOOPBACK_H_
#define GRADSYNC_TRANSPORT_MPI_LOOPBACK_H_

#include "absl/status/status.h"

namespace gradsync {

// Makes Open MPI's TCP transport call BindOnLoopback in place of bind. No other library in the
// process is affected. Call it once libmpi is loaded, and before MPI starts.
absl::Status KeepMpiOnLoopback();

}  // namespace gradsync

#endif  // GRADSYNC_TRANSPORT_MPI_LOOPBACK_H_
