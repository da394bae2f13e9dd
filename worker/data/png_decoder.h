#ifndef GRADSYNC_WORKER_DATA_PNG_DECODER_H_
#define GRADSYNC_WORKER_DATA_PNG_DECODER_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "worker/data/image.h"

namespace gradsync {

// Gives grey or RGB from any kind of PNG; what is transparent becomes black. An error's message is
// the cause, without a path.
absl::StatusOr<Image> DecodePng(std::span<const uint8_t> bytes);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_DATA_PNG_DECODER_H_
