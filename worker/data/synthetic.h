#ifndef GRADSYNC_WORKER_DATA_SYNTHETIC_H_
#define GRADSYNC_WORKER_DATA_SYNTHETIC_H_

#include <cstdint>
#include <memory>

#include "worker/data/dataset.h"
#include "worker/model_catalog.h"

namespace gradsync {

// A million training samples, each its class's pattern plus noise, and no test set. A sample is a
// pure function of the model's shape, the seed and its index.
std::unique_ptr<Dataset> MakeSynthetic(const ModelInfo& model, uint64_t seed);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_DATA_SYNTHETIC_H_
