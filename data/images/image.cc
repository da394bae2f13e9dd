#include "data/images/image.h"

#include <algorithm>
#include <cmath>

#include "base/status_macros.h"

namespace gradsync {
namespace {

constexpr int64_t kMaxPixels = int64_t{1} << 28;

// The source rows, or columns, that make each output row or column.
class Filter {
 public:
  struct Taps {
    int first = 0;
    std::span<const float> weights;  // None in the padding.
  };

  // A triangle that widens with `shrink`, so that every source pixel counts. At 1 it copies.
  Filter(int source_length, double shrink, int side) : taps_(side) {
    const int length = std::lround(source_length / shrink);
    const int offset = (length - side) / 2;
    const int max_taps = 2 * static_cast<int>(std::ceil(shrink)) + 1;
    weights_.resize(static_cast<size_t>(side) * max_taps);
    for (int i = std::max(0, -offset); i < std::min(side, length - offset); ++i) {
      const double centre = (i + offset + 0.5) * source_length / length - 0.5;
      const int first = std::max<int>(0, std::floor(centre - shrink) + 1);
      const int end = std::min<int>(source_length, std::ceil(centre + shrink));
      const std::span<float> weights(&weights_[i * max_taps], end - first);
      float sum = 0;
      for (int j = first; j < end; ++j) sum += weights[j - first] = shrink - std::abs(j - centre);
      for (float& weight : weights) weight /= sum;
      taps_[i] = {first, weights};
    }
  }

  Filter(const Filter&) = delete;
  Filter& operator=(const Filter&) = delete;

  const std::vector<Taps>& taps() const { return taps_; }

 private:
  std::vector<float> weights_;
  std::vector<Taps> taps_;
};

}  // namespace

absl::Status CheckImageSize(int64_t height, int64_t width) {
  if (height > 0 && width > 0 && height <= kMaxPixels / width) return absl::OkStatus();
  return InvalidArgument("claims a size of ", width, "x", height, "; an image may have 1 to ",
                         kMaxPixels, " pixels");
}

void FitImage(ImageShape shape, const uint8_t* values, const ModelInfo& model,
              Normalization normalization, std::span<float> pixels) {
  const double shrink = std::max(1.0, 1.0 * std::min(shape.height, shape.width) / model.side);
  const Filter rows(shape.height, shrink, model.side);
  const Filter columns(shape.width, shrink, model.side);
  const float gain = 1 / normalization.deviation;
  const int green = shape.channels / 3, blue = 2 * green;  // Grey has one value for all three.

  std::vector<float> line(shape.width * shape.channels);
  float* out = pixels.data();
  for (const Filter::Taps& row : rows.taps()) {
    std::ranges::fill(line, 0.0f);
    const uint8_t* source = values + row.first * line.size();
    for (const float weight : row.weights) {
      for (float& value : line) value += weight * *source++;
    }
    for (const Filter::Taps& column : columns.taps()) {
      float rgb[3] = {};
      const float* pixel = &line[column.first * shape.channels];
      for (const float weight : column.weights) {
        rgb[0] += weight * pixel[0];
        rgb[1] += weight * pixel[green];
        rgb[2] += weight * pixel[blue];
        pixel += shape.channels;
      }
      if (model.channels < shape.channels) {
        rgb[0] = 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2];  // BT.601 luma.
      }
      for (int c = 0; c < model.channels; ++c) *out++ = (rgb[c] - normalization.mean) * gain;
    }
  }
}

}  // namespace gradsync
