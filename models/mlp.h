#ifndef GRADSYNC_MODELS_MLP_H_
#define GRADSYNC_MODELS_MLP_H_

#include "models/architecture.h"

namespace gradsync {

// A small perceptron for 28 px grey images. It has no batch norm or dropout, so its losses do not
// depend on how a step's samples are divided among workers.
Architecture Mlp(int classes);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_MLP_H_
