#include "data/checksummed_file.h"

#define XXH_STATIC_LINKING_ONLY
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdio>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gradsync {

absl::StatusOr<std::string> WriteChecksummed(const std::filesystem::path& path,
                                             absl::FunctionRef<void(ByteSink)> fill) {
  const auto failure = [&](int error) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path.string()));
  };
  std::FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr) return failure(errno);
  int error = 0;
  const auto check = [&](bool ok) {
    if (!ok && error == 0) error = errno;
  };
  std::string checksum = ChecksumOf([&](ByteSink hash) {
    fill([&](std::string_view bytes) {
      if (error != 0) return;
      hash(bytes);
      check(std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size());
    });
  });
  check(std::fflush(file) == 0 && fsync(fileno(file)) == 0);
  check(std::fclose(file) == 0);
  if (error != 0) return failure(error);
  return checksum;
}

absl::StatusOr<std::string> ChecksumOfFile(const std::filesystem::path& path) {
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return absl::ErrnoToStatus(errno, path.filename().string());
  std::string checksum = ChecksumOf([&](ByteSink hash) {
    constexpr size_t kBlockBytes = 1 << 20;
    const auto block = std::make_unique_for_overwrite<char[]>(kBlockBytes);
    while (const size_t count = std::fread(block.get(), 1, kBlockBytes, file))
      hash({block.get(), count});
  });
  const int error = std::ferror(file) != 0 ? errno : 0;
  std::fclose(file);
  if (error != 0) return absl::ErrnoToStatus(error, path.filename().string());
  return checksum;
}

std::string ChecksumOf(absl::FunctionRef<void(ByteSink)> fill) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  fill([&](std::string_view bytes) { XXH3_128bits_update(&state, bytes.data(), bytes.size()); });
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

std::string ChecksumOfText(std::string_view text) {
  return ChecksumOf([&](ByteSink hash) { hash(text); });
}

}  // namespace gradsync
