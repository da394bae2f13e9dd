#ifndef GRADSYNC_DATA_IMAGES_LOADER_H_
#define GRADSYNC_DATA_IMAGES_LOADER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "data/images/dataset.h"
#include "job/model_catalog.h"

namespace gradsync {

struct Batch {
  std::vector<float> pixels;  // Sample by height by width by channel.
  std::vector<int64_t> labels;
};

// One rank's part of the data.
struct Share {
  int rank = 0;
  int workers = 1;
  int batch_size = 1;
};

// How far a job has read in its training data.
struct DataPosition {
  int64_t epoch = 0;
  int64_t samples = 0;  // How many of that epoch's samples the steps have taken.

  // Moves past one step of this many samples, into the next epoch if they do not fit in this one.
  void Advance(int64_t global_batch, int64_t epoch_samples) {
    if (samples + global_batch > epoch_samples) *this = {epoch + 1};
    samples += global_batch;
  }
};

// Decodes one rank's batches ahead of their use, on a thread of its own, through a bounded queue.
// The dataset must outlive it.
class Loader {
 public:
  // Gives full batches without end, from `start` on. Each epoch has one seeded order of the whole
  // training set, and each step divides its next workers * batch_size samples among the ranks. So a
  // step sees the same samples for any worker count with that product. Samples that do not fill an
  // epoch's last step are skipped in that epoch.
  static absl::StatusOr<std::unique_ptr<Loader>> ForTraining(const Dataset& dataset,
                                                             const ModelInfo& model, Share share,
                                                             uint64_t seed, DataPosition start);

  // Gives each test sample to exactly one rank. The last batch may be short; empty ones follow.
  static std::unique_ptr<Loader> ForTesting(const Dataset& dataset, const ModelInfo& model,
                                            Share share);

  // How many batches ForTesting gives before the empty ones.
  static int64_t CountTestBatches(const Dataset& dataset, Share share);

  virtual ~Loader() = default;

  // Blocks until the next batch is decoded.
  virtual absl::StatusOr<Batch> Next() = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_DATA_IMAGES_LOADER_H_
