#ifndef GRADSYNC_WORKER_DATA_IMAGE_FOLDER_H_
#define GRADSYNC_WORKER_DATA_IMAGE_FOLDER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/files.h"
#include "worker/model_catalog.h"

namespace gradsync {

// JPEG and PNG files in a subfolder for each class, either directly or under train/ beside test/
// or val/. Images are decoded when they are read, so the data need not fit in memory.
bool HoldsImageFolder(const Folder& folder);
absl::StatusOr<std::unique_ptr<Dataset>> OpenImageFolder(const Folder& folder,
                                                         const ModelInfo& model);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_DATA_IMAGE_FOLDER_H_
