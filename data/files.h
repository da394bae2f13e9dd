#ifndef GRADSYNC_DATA_FILES_H_
#define GRADSYNC_DATA_FILES_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gradsync {

// The error for anything that is wrong with a data file or folder.
absl::Status BadData(std::string_view path, std::string_view cause);

// BadData with errno's description as the cause.
absl::Status BadDataFromErrno(std::string_view path);

// A folder's entries, without hidden ones. Names are in byte order, which is the same on every
// host.
struct Folder {
  std::string path;
  std::vector<std::string> files;
  std::vector<std::string> subfolders;

  std::string PathOf(std::string_view name) const;

  // The path of the entry with this name in any letter case.
  std::optional<std::string> FindFile(std::string_view name) const;
  std::optional<std::string> FindSubfolder(std::string_view name) const;
};

absl::StatusOr<Folder> ListFolder(const std::string& path);

// Reads a whole file, and unpacks it if it is gzipped. Refuses more than 8 GiB.
absl::StatusOr<std::vector<uint8_t>> ReadDataFile(const std::string& path);

// Turns the code that gzerror gave after a read into a status.
absl::Status CheckGzipRead(std::string_view path, int error);

// What can be learnt about a file without reading it all.
struct FileEnds {
  int64_t size_bytes = 0;
  std::string head;  // Up to 4 KiB each. They overlap in a small file.
  std::string tail;
};

absl::StatusOr<FileEnds> ReadFileEnds(const std::string& path);

// Reads a number from a file's header. Bytes beyond the end of `bytes` are left out.
int64_t BigEndianAt(std::string_view bytes, size_t offset, size_t length);

// A hash of a sequence of parts. It tells copies apart, and is no defence against forgery.
class Fingerprint {
 public:
  void Add(std::span<const uint8_t> bytes);
  void Add(std::string_view text);

  std::string ToString() const;

 private:
  uint64_t hash_ = 0;
};

}  // namespace gradsync

#endif  // GRADSYNC_DATA_FILES_H_
