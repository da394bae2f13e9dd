#ifndef GRADSYNC_DATA_IMAGES_IMAGE_H_
#define GRADSYNC_DATA_IMAGES_IMAGE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "job/model_catalog.h"

namespace gradsync {

// The shape of an image with one byte for each value, laid out height by width by channel.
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

// Checks the size that a file's header claims, before memory is allocated for it.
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

// Decodes to grey or RGB. A large image is scaled down by up to 8, which is much faster, but keeps
// a short side of at least `min_side`. An error's message is the cause, without a path.
absl::StatusOr<Image> DecodeJpeg(std::span<const uint8_t> bytes, int min_side);

// Gives grey or RGB from any kind of PNG; what is transparent becomes black. An error's message is
// the cause, without a path.
absl::StatusOr<Image> DecodePng(std::span<const uint8_t> bytes);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_IMAGES_IMAGE_H_
