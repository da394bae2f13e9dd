#ifndef GRADSYNC_CLI_OUT_FOLDER_H_
#define GRADSYNC_CLI_OUT_FOLDER_H_

#include <cstdio>
#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "job/request.h"

namespace gradsync {

// The folder that a command writes to. No other command can claim it while this object lives.
class OutFolder {
 public:
  // Creates and locks the request's --out. A `train` on real data without --out gets a new folder
  // in the current one, so that its weights are kept. Returns null if the request writes nothing.
  // A command must call this before it looks at what the folder holds. Errors are InvalidArgument.
  static absl::StatusOr<std::unique_ptr<OutFolder>> Claim(const Request& request);

  OutFolder(const OutFolder&) = delete;
  OutFolder& operator=(const OutFolder&) = delete;

  // Removes the lock's file, and the folders that Claim created if they are still empty. So a
  // command that was refused leaves nothing behind.
  ~OutFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  OutFolder() = default;

  absl::Status CreateNew();
  absl::Status Adopt(const std::filesystem::path& path);
  absl::Status Lock();

  std::filesystem::path path_;
  std::vector<std::filesystem::path> created_;  // The innermost first.
  std::shared_ptr<std::FILE> lock_;
  bool owns_lock_file_ = false;
};

// Fails, with InvalidArgument, if the request's --out or --trace cannot be written or holds an
// earlier run that it does not resume. Changes nothing.
absl::Status CheckOutputs(const Request& request);

// Whether the job trains a built-in model, and so writes checkpoints if it has a folder.
bool TrainsWeights(const Request& request);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_OUT_FOLDER_H_
