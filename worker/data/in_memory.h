#ifndef GRADSYNC_WORKER_DATA_IN_MEMORY_H_
#define GRADSYNC_WORKER_DATA_IN_MEMORY_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/image.h"
#include "worker/model_catalog.h"

namespace gradsync {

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

#endif  // GRADSYNC_WORKER_DATA_IN_MEMORY_H_
