#ifndef GRADSYNC_DATA_SAFETENSORS_H_
#define GRADSYNC_DATA_SAFETENSORS_H_

#include <istream>
#include <span>

#include "absl/status/status.h"
#include "data/checksummed_file.h"
#include "data/named_tensor.h"

namespace gradsync {

// The safetensors format, whose elements are in row-major order whatever order they have in memory.

void WriteSafetensors(std::span<const NamedTensor> tensors, ByteSink sink);

// Fills `tensors`, which must be exactly the file's tensors. FailedPrecondition names one that
// differs, and DataLoss means that the file is malformed.
absl::Status ReadSafetensors(std::istream& file, std::span<const NamedTensor> tensors);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_SAFETENSORS_H_
