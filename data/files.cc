#include "data/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

constexpr size_t kMaxFileBytes = size_t{8} << 30;
constexpr int64_t kEndBytes = 4096;

// Includes what macOS archives and Synology disks leave beside the data.
bool IsHidden(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

std::optional<std::string> Find(const Folder& folder, const std::vector<std::string>& names,
                                std::string_view wanted) {
  for (const std::string& name : names) {
    if (absl::EqualsIgnoreCase(name, wanted)) return folder.PathOf(name);
  }
  return std::nullopt;
}

}  // namespace

absl::Status BadData(std::string_view path, std::string_view cause) {
  return InvalidArgument(path, ": ", cause);
}

absl::Status BadDataFromErrno(std::string_view path) {
  return BadData(path, std::generic_category().message(errno));
}

std::string Folder::PathOf(std::string_view name) const {
  return absl::StrCat(path, path.ends_with('/') ? "" : "/", name);
}

std::optional<std::string> Folder::FindFile(std::string_view name) const {
  return Find(*this, files, name);
}

std::optional<std::string> Folder::FindSubfolder(std::string_view name) const {
  return Find(*this, subfolders, name);
}

absl::StatusOr<Folder> ListFolder(const std::string& path) {
  Folder folder{.path = path};
  std::error_code error, ignored;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (IsHidden(name)) continue;
    if (entry->is_directory(ignored)) folder.subfolders.push_back(name);
    // A broken link counts as a file, so that it is named if a reader wants it.
    if (entry->is_regular_file(ignored) || !entry->exists(ignored)) folder.files.push_back(name);
  }
  if (error) return BadData(path, error.message());
  std::ranges::sort(folder.files);
  std::ranges::sort(folder.subfolders);
  return folder;
}

absl::StatusOr<std::vector<uint8_t>> ReadDataFile(const std::string& path) {
  struct stat status;
  if (stat(path.c_str(), &status) != 0) return BadDataFromErrno(path);
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) return BadDataFromErrno(path);
  absl::Cleanup close = [file] { gzclose(file); };

  const size_t stored_bytes = status.st_size;
  std::vector<uint8_t> bytes;
  size_t filled = 0;
  int error = Z_OK;
  // A short read marks the end, so a file that is not gzipped takes a single read.
  while (filled == bytes.size() && error == Z_OK) {
    const size_t known_bytes = std::max(stored_bytes, filled);
    if (known_bytes > kMaxFileBytes) return BadData(path, "is over the 8 GiB limit for one file");
    bytes.resize(std::min(std::max(stored_bytes, 2 * filled), kMaxFileBytes) + 1);
    filled += gzfread(&bytes[filled], 1, bytes.size() - filled, file);
    gzerror(file, &error);  // The next read would forget a truncation.
  }
  RETURN_IF_ERROR(CheckGzipRead(path, error));
  bytes.resize(filled);
  return bytes;
}

absl::Status CheckGzipRead(std::string_view path, int error) {
  if (error == Z_ERRNO) return BadDataFromErrno(path);
  if (error == Z_BUF_ERROR) return BadData(path, "is truncated: its gzip stream ends early");
  if (error != Z_OK) return BadData(path, "is corrupt: its gzip stream does not unpack");
  return absl::OkStatus();
}

absl::StatusOr<FileEnds> ReadFileEnds(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return BadDataFromErrno(path);
  absl::Cleanup closer = [file] { close(file); };
  const int64_t size_bytes = lseek(file, 0, SEEK_END);
  if (size_bytes < 0) return BadDataFromErrno(path);
  const int64_t count = std::min(size_bytes, kEndBytes);
  FileEnds ends{size_bytes, std::string(count, '\0'), std::string(count, '\0')};
  if (pread(file, ends.head.data(), count, 0) < 0 ||
      pread(file, ends.tail.data(), count, size_bytes - count) < 0) {
    return BadDataFromErrno(path);
  }
  return ends;
}

int64_t BigEndianAt(std::string_view bytes, size_t offset, size_t length) {
  int64_t value = 0;
  for (const uint8_t byte : bytes.substr(std::min(offset, bytes.size()), length)) {
    value = value << 8 | byte;
  }
  return value;
}

void Fingerprint::Add(std::span<const uint8_t> bytes) {
  hash_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash_);
}

void Fingerprint::Add(std::string_view text) {
  hash_ = XXH3_64bits_withSeed(text.data(), text.size(), hash_);
}

std::string Fingerprint::ToString() const {
  return absl::StrCat(absl::Hex(hash_, absl::kZeroPad16));
}

}  // namespace gradsync
