#ifndef GRADSYNC_DATA_IMAGES_FORMATS_H_
#define GRADSYNC_DATA_IMAGES_FORMATS_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "data/files.h"
#include "data/images/dataset.h"
#include "data/images/image.h"
#include "job/model_catalog.h"

namespace gradsync {

// The readers that OpenDataset chooses among. Each has a source file of its own.

// MNIST's format: a file of images and a file of labels for each split, gzipped or not.
bool HoldsIdx(const Folder& folder);
absl::StatusOr<std::unique_ptr<Dataset>> OpenIdx(const Folder& folder, const ModelInfo& model);

// The binary versions of CIFAR-10 and of CIFAR-100, with its fine labels.
bool HoldsCifar(const Folder& folder);
absl::StatusOr<std::unique_ptr<Dataset>> OpenCifar(const Folder& folder, const ModelInfo& model);

// JPEG and PNG files in a subfolder for each class, either directly or under train/ beside test/
// or val/. Images are decoded when they are read, so the data need not fit in memory.
bool HoldsImageFolder(const Folder& folder);
absl::StatusOr<std::unique_ptr<Dataset>> OpenImageFolder(const Folder& folder,
                                                         const ModelInfo& model);

// A million training samples, each its class's pattern plus noise, and no test set. A sample is a
// pure function of the model's shape, the seed and its index.
std::unique_ptr<Dataset> MakeSynthetic(const ModelInfo& model, uint64_t seed);

// Images of one shape, end to end, and a label for each.
struct PackedImages {
  ImageShape shape;
  std::vector<uint8_t> values;
  std::vector<uint8_t> labels;
};

// Serves data that was read whole from `path`, normalised by the training set's own statistics.
// The highest label gives the class count.
absl::StatusOr<std::unique_ptr<Dataset>> MakeInMemory(std::string_view path, PackedImages train,
                                                      PackedImages test, const ModelInfo& model);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_IMAGES_FORMATS_H_
