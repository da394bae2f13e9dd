#ifndef GRADSYNC_REPORT_RESULT_FOLDER_H_
#define GRADSYNC_REPORT_RESULT_FOLDER_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/result.pb.h"

namespace gradsync {

// Writes result.json, result.csv and, for a comparison that was run or predicted, report.html, each
// as SaveFile does. The result may be unfinished. The JSON goes first, and nothing is written after
// a failure.
absl::Status SaveResult(const v1::Result& result, const std::string& folder);

// Returns every path that SaveResult may write.
std::vector<std::string> ResultFiles(const std::string& folder);

// Returns InvalidArgument, starting with "--out", if one of those exists or could not be made.
absl::Status CheckNewResult(const std::string& folder);

}  // namespace gradsync

#endif  // GRADSYNC_REPORT_RESULT_FOLDER_H_
