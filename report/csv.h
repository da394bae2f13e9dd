#ifndef GRADSYNC_REPORT_CSV_H_
#define GRADSYNC_REPORT_CSV_H_

#include <string>

#include "proto/result.pb.h"

namespace gradsync::report {

// RFC 4180, with a row for the baseline and for each run. The columns are a run's single-valued
// fields, then its warnings' codes, then its configuration as "config.model" and so on. Text that
// a spreadsheet would take for a formula gets an apostrophe in front.
std::string FormatCsv(const v1::Result& result);

}  // namespace gradsync::report

#endif  // GRADSYNC_REPORT_CSV_H_
