#ifndef GRADSYNC_COMPARE_RESULT_FILE_H_
#define GRADSYNC_COMPARE_RESULT_FILE_H_

#include <google/protobuf/message.h>

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/result.pb.h"

namespace gradsync {

inline constexpr int kResultFormat = 1;

// These point into a result.
using Runs = std::vector<const v1::Run*>;

// Returns one baseline for each precision.
Runs BaselinesOf(const v1::Result& result);

// Returns the baselines, the runs, and then the repeats with full overlap.
Runs AllRuns(const v1::Result& result);

// Formats a result, a profile or a journal as it is stored.
absl::StatusOr<std::string> ToJson(const google::protobuf::Message& document);

// Reads what ToJson gave, and says whether the file exists. InvalidArgument if it is unreadable.
absl::StatusOr<bool> LoadDocument(const std::string& path, google::protobuf::Message& document);

// Does the same for a result, and also applies CheckRunConfigs.
absl::StatusOr<bool> LoadDocument(const std::string& path, v1::Result& result);

// InvalidArgument, naming the run and the field, unless every run's `config` is a valid job. A
// result that this process did not make must pass this check before JobOf is called on its runs.
absl::Status CheckRunConfigs(const v1::Result& result);

// Reads and checks a result whose file or folder the user gave to `flag`. Errors are
// InvalidArgument.
absl::StatusOr<v1::Result> LoadResult(std::string_view flag, const std::string& path);

// Where each document lies under an --out folder.
std::string ResultPath(const std::string& folder);
std::string CsvPath(const std::string& folder);
std::string ReportPath(const std::string& folder);
std::string ProfilePath(const std::string& folder);

// Returns InvalidArgument, starting with `flag`, if there is already something at `path` or a file
// could not be made there. Changes nothing.
absl::Status CheckNewFile(std::string_view flag, const std::string& path);

// Creates the folder if need be, and replaces the file atomically: whenever this process is killed,
// a reader finds a whole one.
absl::Status SaveFile(const std::string& path, const std::string& text);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_RESULT_FILE_H_
