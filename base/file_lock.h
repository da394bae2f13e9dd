#ifndef GRADSYNC_BASE_FILE_LOCK_H_
#define GRADSYNC_BASE_FILE_LOCK_H_

#include <cstdio>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace gradsync {

// Creates the file and its folder, and locks the file until the result is destroyed or the process
// ends. Returns AlreadyExists if it is locked already, and Unimplemented if the file system has no
// locks.
absl::StatusOr<std::shared_ptr<std::FILE>> LockFile(const std::filesystem::path& path);

}  // namespace gradsync

#endif  // GRADSYNC_BASE_FILE_LOCK_H_
