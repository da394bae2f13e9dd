#ifndef GRADSYNC_DATA_CHECKSUMMED_FILE_H_
#define GRADSYNC_DATA_CHECKSUMMED_FILE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace gradsync {

// Checksums are XXH128 in hexadecimal, as `xxh128sum` prints them.

using ByteSink = absl::FunctionRef<void(std::string_view bytes)>;

// Writes what `fill` passes to its sink into a file, syncs the file, and returns its checksum.
absl::StatusOr<std::string> WriteChecksummed(const std::filesystem::path& path,
                                             absl::FunctionRef<void(ByteSink)> fill);

absl::StatusOr<std::string> ChecksumOfFile(const std::filesystem::path& path);

// Returns the checksum of all that `fill` passes to its sink.
std::string ChecksumOf(absl::FunctionRef<void(ByteSink)> fill);

std::string ChecksumOfText(std::string_view text);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_CHECKSUMMED_FILE_H_
