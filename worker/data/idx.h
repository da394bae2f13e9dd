#ifndef GRADSYNC_WORKER_DATA_IDX_H_
#define GRADSYNC_WORKER_DATA_IDX_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/files.h"
#include "worker/model_catalog.h"

namespace gradsync {

// MNIST's format: a file of images and a file of labels for each split, gzipped or not.
bool HoldsIdx(const Folder& folder);
absl::StatusOr<std::unique_ptr<Dataset>> OpenIdx(const Folder& folder, const ModelInfo& model);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_DATA_IDX_H_
