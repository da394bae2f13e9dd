#ifndef GRADSYNC_WORKER_DATA_JPEG_DECODER_H_
#define GRADSYNC_WORKER_DATA_JPEG_DECODER_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "worker/data/image.h"

namespace gradsync {

// Gives grey or RGB. A large image comes at up to an eighth of its size, which is much faster, but
// with a short side of at least `min_side`. An error's message is the cause, without a path.
absl::StatusOr<Image> DecodeJpeg(std::span<const uint8_t> bytes, int min_side);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_DATA_JPEG_DECODER_H_
