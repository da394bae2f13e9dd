#ifndef GRADSYNC_CLI_TABLES_H_
#define GRADSYNC_CLI_TABLES_H_

#include <ostream>
#include <string>

#include "absl/status/status.h"
#include "proto/result.pb.h"

namespace gradsync {

// A result as people read it: what ran, a table, then failures, warnings and verdicts. A result
// that is only planned gives the list of its configurations.
std::string FormatResult(const v1::Result& result);

// Writes that, or the document.
absl::Status PrintResult(const v1::Result& result, bool json, std::ostream& out);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_TABLES_H_
