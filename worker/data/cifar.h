#ifndef GRADSYNC_WORKER_DATA_CIFAR_H_
#define GRADSYNC_WORKER_DATA_CIFAR_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/files.h"
#include "worker/model_catalog.h"

namespace gradsync {

// The binary versions of CIFAR-10 and of CIFAR-100, with its fine labels.
bool HoldsCifar(const Folder& folder);
absl::StatusOr<std::unique_ptr<Dataset>> OpenCifar(const Folder& folder, const ModelInfo& model);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_DATA_CIFAR_H_
