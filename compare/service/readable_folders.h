#ifndef GRADSYNC_COMPARE_SERVICE_READABLE_FOLDERS_H_
#define GRADSYNC_COMPARE_SERVICE_READABLE_FOLDERS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"

namespace gradsync {

// The folders under which the service's clients may name data and profiles.
class ReadableFolders {
 public:
  // InvalidArgument for one that is not a folder.
  static absl::StatusOr<ReadableFolders> Of(const std::vector<std::string>& folders);

  // What a client's relative path starts from.
  std::filesystem::path base() const { return folders_.empty() ? "/" : folders_.front(); }

  // PermissionDenied if one of the job's paths leads elsewhere, whether or not anything is there.
  absl::Status CheckPaths(const v1::Job& job) const;

  // Likewise, and for every symbolic link inside its data, which can take a while.
  absl::Status CheckContents(const v1::Job& job) const;

 private:
  absl::Status Check(const std::filesystem::path& path) const;

  std::vector<std::filesystem::path> folders_;
};

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_SERVICE_READABLE_FOLDERS_H_
