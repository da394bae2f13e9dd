#ifndef GRADSYNC_CLI_PROGRAM_H_
#define GRADSYNC_CLI_PROGRAM_H_

#include "worker/trainer.h"

namespace gradsync {

// The `main` of both `gradsync` and `gradsync-torch`; returns the exit status. `gradsync` lacks
// LibTorch and passes a null `make_trainer`. When it has to train, it executes `gradsync-torch`.
int Main(int argc, char** argv, const TrainerFactory& make_trainer);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_PROGRAM_H_
