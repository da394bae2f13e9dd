#ifndef GRADSYNC_CORE_FILE_LOCK_H_
#define GRADSYNC_CORE_FILE_LOCK_H_

#include <cstdio>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace gradsync {

// Creates the file and its folder, and holds its lock until the result goes or the process ends.
// AlreadyExists if another has the lock; Unimplemented where the file system has no locks.
absl::StatusOr<std::shared_ptr<std::FILE>> LockFile(const std::filesystem::path& path);

}  // namespace gradsync

#endif  // GRADSYNC_CORE_FILE_LOCK_H_
