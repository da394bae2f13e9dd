#ifndef GRADSYNC_CLI_PROGRAM_H_
#define GRADSYNC_CLI_PROGRAM_H_

#include "worker/workload.h"

namespace gradsync {

// The whole of both programs; returns the exit status. `make_workload` is null in the one that
// lacks LibTorch, which hands over to the other when it has to train.
int Main(int argc, char** argv, const WorkloadFactory& make_workload);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_PROGRAM_H_
