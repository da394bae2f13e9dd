#include "compare/service/readable_folders.h"

#include <algorithm>
#include <set>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/graph/ogb.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

// A job's other values are words, such as "synthetic".
bool IsPath(const std::string& value) { return value.starts_with('/'); }

// A graph's split brings the folders above it.
std::vector<fs::path> DataFolders(const v1::Job& job) {
  if (!IsPath(job.data())) return {};
  return {job.data(), IsGraph(job) ? OgbRootOf(job.data()) : job.data()};
}

}  // namespace

absl::StatusOr<ReadableFolders> ReadableFolders::Of(const std::vector<std::string>& folders) {
  ReadableFolders readable;
  for (const std::string& folder : folders) {
    std::error_code error;
    if (!fs::is_directory(readable.folders_.emplace_back(fs::canonical(folder, error)), error)) {
      return absl::InvalidArgumentError(absl::StrCat("--allow: ", folder, " is not a folder"));
    }
  }
  return readable;
}

absl::Status ReadableFolders::CheckPaths(const v1::Job& job) const {
  for (const fs::path& folder : DataFolders(job)) RETURN_IF_ERROR(Check(folder));
  return IsPath(job.profile()) ? Check(job.profile()) : absl::OkStatus();
}

absl::Status ReadableFolders::CheckContents(const v1::Job& job, const std::stop_token& stop) const {
  RETURN_IF_ERROR(CheckPaths(job));
  std::error_code error;
  std::vector<fs::path> unread = DataFolders(job);
  // Links may form a loop.
  for (std::set<fs::path> seen; !unread.empty();) {
    if (stop.stop_requested()) return absl::CancelledError("cancelled");
    const fs::path folder = fs::canonical(unread.back(), error);
    unread.pop_back();
    if (!seen.insert(folder).second) continue;
    // What cannot be listed is for the data's reader to report.
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      if (entry->is_symlink(error)) RETURN_IF_ERROR(Check(entry->path()));
      if (entry->is_directory(error)) unread.push_back(entry->path());
    }
  }
  return absl::OkStatus();
}

absl::Status ReadableFolders::Check(const fs::path& path) const {
  std::error_code error;
  fs::path real = fs::weakly_canonical(path, error);
  // That leaves links alone once it has passed a name that is absent, as in "absent/../link".
  if (!error) real = fs::weakly_canonical(real, error);
  const auto holds = [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, real).in1 == folder.end();
  };
  if (!error && std::ranges::any_of(folders_, holds)) return absl::OkStatus();
  const auto name = [](std::string* out, const fs::path& folder) { *out += folder.string(); };
  return absl::PermissionDeniedError(absl::StrCat(
      "the service may not read ", path.string(), ": ",
      folders_.empty() ? "it was started without --allow"
                       : absl::StrCat("that leads outside ", absl::StrJoin(folders_, ", ", name))));
}

}  // namespace gradsync
