#ifndef GRADSYNC_COMPARE_RESULT_FILE_H_
#define GRADSYNC_COMPARE_RESULT_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/result.pb.h"

namespace gradsync {

absl::StatusOr<std::string> ToJson(const v1::Result& result);

// Where the document lies under an --out folder.
std::string ResultPath(const std::string& folder);

// InvalidArgument if the folder already holds a result, or could not be created or written to.
// Changes nothing.
absl::Status CheckResultFolder(const std::string& folder);

// Creates the folder if need be, and replaces its document atomically: whenever this process is
// killed, a reader finds a whole one.
absl::Status SaveResult(const v1::Result& result, const std::string& folder);

}  // namespace gradsync

#endif  // GRADSYNC_COMPARE_RESULT_FILE_H_
