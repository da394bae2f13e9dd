#include <png.h>

#include "absl/cleanup/cleanup.h"
#include "base/status_macros.h"
#include "data/images/image.h"

namespace gradsync {

absl::StatusOr<Image> DecodePng(std::span<const uint8_t> bytes) {
  png_image png{.version = PNG_IMAGE_VERSION};
  absl::Cleanup release = [&png] { png_image_free(&png); };
  const auto failure = [&png] { return InvalidArgument("cannot be decoded: ", png.message); };
  if (!png_image_begin_read_from_memory(&png, bytes.data(), bytes.size())) return failure();
  RETURN_IF_ERROR(CheckImageSize(png.height, png.width));

  // Without this, libpng takes 16-bit values for linear light and brightens them.
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  png.format = png.format & PNG_FORMAT_FLAG_COLOR ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY;
  Image image{.shape = {static_cast<int>(png.height), static_cast<int>(png.width),
                        png.format == PNG_FORMAT_RGB ? 3 : 1}};
  // Given no background, libpng draws over what the buffer holds.
  image.values.assign(image.shape.bytes(), 0);
  if (!png_image_finish_read(&png, /*background=*/nullptr, image.values.data(), /*row_stride=*/0,
                             /*colormap=*/nullptr)) {
    return failure();
  }
  return image;
}

}  // namespace gradsync
