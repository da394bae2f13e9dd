#ifndef GRADSYNC_WORKER_DATA_IMAGE_H_
#define GRADSYNC_WORKER_DATA_IMAGE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "worker/model_catalog.h"

namespace gradsync {

// Of an image with one byte a value, laid out height by width by channel.
struct ImageShape {
  int height = 0;
  int width = 0;
  int channels = 0;  // 1 for grey, 3 for RGB.

  int64_t bytes() const { return int64_t{height} * width * channels; }
};

struct Image {
  ImageShape shape;
  std::vector<uint8_t> values;
};

// Refuses a size that a file's header claims, before memory is spent on it.
absl::Status CheckImageSize(int64_t height, int64_t width);

// On the scale of 0 to 255. The defaults suit photographs.
struct Normalization {
  float mean = 115;
  float deviation = 60;
};

// Writes an image as the model's input. One whose short side is too long is first shrunk, with
// antialiasing. Then it is centred, and cropped or padded with black. It is never enlarged.
void FitImage(ImageShape shape, const uint8_t* values, const ModelInfo& model,
              Normalization normalization, std::span<float> pixels);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_DATA_IMAGE_H_
