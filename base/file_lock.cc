#include "base/file_lock.h"

#include <sys/file.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace gradsync {

absl::StatusOr<std::shared_ptr<std::FILE>> LockFile(const std::filesystem::path& path) {
  const std::string folder = path.parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  std::FILE* file = error ? nullptr : std::fopen(path.c_str(), "ae");
  if (file == nullptr) {
    const int cause = error ? error.value() : errno;
    return absl::UnavailableError("cannot write in " + folder + ": " +
                                  std::generic_category().message(cause));
  }
  std::shared_ptr<std::FILE> lock(file, [](std::FILE* open) { std::fclose(open); });
  if (flock(fileno(file), LOCK_EX | LOCK_NB) == 0) return lock;
  const int cause = errno;
  if (cause == EWOULDBLOCK) return absl::AlreadyExistsError(folder + " is in use");
  return absl::UnimplementedError("cannot lock " + folder + ": " +
                                  std::generic_category().message(cause));
}

}  // namespace gradsync
