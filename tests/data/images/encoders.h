#ifndef GRADSYNC_TESTS_DATA_IMAGES_ENCODERS_H_
#define GRADSYNC_TESTS_DATA_IMAGES_ENCODERS_H_

// Makes the bytes of data files for tests.

#include <png.h>
#include <zlib.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// This needs <cstdio> first.
#include <jpeglib.h>

namespace gradsync {

inline std::string BigEndian(uint32_t word) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes.push_back(word >> shift);
  return bytes;
}

inline std::string Idx(const std::vector<uint32_t>& dimensions, const std::string& values) {
  std::string bytes = BigEndian(0x800 + dimensions.size());
  for (const uint32_t dimension : dimensions) bytes += BigEndian(dimension);
  return bytes + values;
}

inline std::string Deflate(std::string bytes, bool gzip) {
  std::string packed(bytes.size() + 1024, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(bytes.data()),
                  .avail_in = static_cast<uInt>(bytes.size()),
                  .next_out = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_out = static_cast<uInt>(packed.size())};
  deflateInit2(&stream, 1, Z_DEFLATED, gzip ? 31 : 15, 8, Z_DEFAULT_STRATEGY);
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

inline std::string Repeat(const std::string& part, int times) {
  std::string whole;
  while (times-- > 0) whole += part;
  return whole;
}

inline std::string PngChunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return BigEndian(data.size()) + body +
         BigEndian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

inline std::string PngHeader(uint32_t side, char bits, char colour_type) {
  return "\x89PNG\r\n\x1A\n" + PngChunk("IHDR", BigEndian(side) + BigEndian(side) +
                                                    std::string{bits, colour_type, 0, 0, 0});
}

// 4 by 4 pixels of one colour.
inline std::string Png(char bits, char colour_type, const std::vector<uint8_t>& pixel,
                       const std::string& palette = "") {
  const std::string row = '\0' + Repeat(std::string(pixel.begin(), pixel.end()), 4);
  return PngHeader(4, bits, colour_type) + (palette.empty() ? "" : PngChunk("PLTE", palette)) +
         PngChunk("IDAT", Deflate(Repeat(row, 4), /*gzip=*/false)) + PngChunk("IEND", "");
}

// 96 by 64 pixels of one colour.
inline std::string Jpeg(J_COLOR_SPACE space, const std::vector<uint8_t>& pixel) {
  jpeg_error_mgr errors;
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  unsigned char* buffer = nullptr;
  unsigned long size_bytes = 0;
  jpeg_mem_dest(&info, &buffer, &size_bytes);
  info.image_width = 96;
  info.image_height = 64;
  info.input_components = pixel.size();
  info.in_color_space = space;
  jpeg_set_defaults(&info);
  jpeg_start_compress(&info, TRUE);
  std::string values = Repeat(std::string(pixel.begin(), pixel.end()), info.image_width);
  auto* row = reinterpret_cast<JSAMPROW>(values.data());
  while (info.next_scanline < info.image_height) jpeg_write_scanlines(&info, &row, 1);
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string bytes(buffer, buffer + size_bytes);
  std::free(buffer);
  return bytes;
}

}  // namespace gradsync

#endif  // GRADSYNC_TESTS_DATA_IMAGES_ENCODERS_H_
