#ifndef GRADSYNC_REPORT_PAGE_H_
#define GRADSYNC_REPORT_PAGE_H_

#include <string>

#include "absl/status/statusor.h"
#include "proto/result.pb.h"

namespace gradsync::report {

// A comparison, run or predicted and in any state, as one HTML page that has no script and
// loads nothing.
absl::StatusOr<std::string> FormatPage(const v1::Result& result);

}  // namespace gradsync::report

#endif  // GRADSYNC_REPORT_PAGE_H_
