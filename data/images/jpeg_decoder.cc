#include <algorithm>
#include <csetjmp>
#include <cstdio>

// These need <cstdio> first, and jerror.h needs jpeglib.h.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/status_macros.h"
#include "data/images/image.h"

namespace gradsync {
namespace {

// libjpeg reports a failure by jumping back to Run, so whatever has a destructor lives here and
// not in the frames between.
class Decoder {
 public:
  Decoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = Warn;
  }

  ~Decoder() { jpeg_destroy_decompress(&info_); }

  absl::StatusOr<Image> Run(std::span<const uint8_t> bytes, int min_side) {
    if (setjmp(failed_) == 0) Decode(bytes, min_side);
    if (!status_.ok()) return status_;
    return std::move(image_);
  }

 private:
  static void Fail(j_common_ptr info) {
    auto* self = static_cast<Decoder*>(info->client_data);
    char cause[JMSG_LENGTH_MAX];
    info->err->format_message(info, cause);
    self->status_ = InvalidArgument("cannot be decoded: ", cause);
    std::longjmp(self->failed_, 1);
  }

  // libjpeg only warns of a truncated or corrupt file, and makes up the missing pixels. The
  // warnings that we let pass are for harmless habits of real cameras.
  static void Warn(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) Fail(info);
  }

  void Decode(std::span<const uint8_t> bytes, int min_side) {
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, bytes.data(), bytes.size());
    jpeg_read_header(&info_, TRUE);
    status_ = CheckImageSize(info_.image_height, info_.image_width);
    if (!status_.ok()) return;

    const int short_side = std::min(info_.image_height, info_.image_width);
    int divisor = 8;
    while (divisor > 1 && short_side / divisor < min_side) divisor /= 2;
    info_.scale_num = 1;
    info_.scale_denom = divisor;
    jpeg_start_decompress(&info_);

    image_.shape = {static_cast<int>(info_.output_height), static_cast<int>(info_.output_width),
                    info_.output_components};
    image_.values.resize(image_.shape.bytes());
    const size_t row_bytes = image_.shape.width * image_.shape.channels;
    while (info_.output_scanline < info_.output_height) {
      JSAMPROW row = &image_.values[info_.output_scanline * row_bytes];
      jpeg_read_scanlines(&info_, &row, 1);
    }
    jpeg_finish_decompress(&info_);
    if (info_.out_color_space == JCS_CMYK) CmykToRgb();
    if (info_.out_color_space == JCS_UNKNOWN) {
      status_ = InvalidArgument("is not in grey, RGB or CMYK");
    }
  }

  // JPEG files store CMYK inverted, as Adobe does: 255 means no ink.
  void CmykToRgb() {
    uint8_t* out = image_.values.data();
    for (size_t i = 0; i < image_.values.size(); i += 4) {
      const uint8_t* inks = &image_.values[i];
      const int black = inks[3];
      for (int c = 0; c < 3; ++c) *out++ = (inks[c] * black + 127) / 255;
    }
    image_.shape.channels = 3;
    image_.values.resize(image_.shape.bytes());
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf failed_;
  absl::Status status_;
  Image image_;
};

}  // namespace

absl::StatusOr<Image> DecodeJpeg(std::span<const uint8_t> bytes, int min_side) {
  return Decoder().Run(bytes, min_side);
}

}  // namespace gradsync
