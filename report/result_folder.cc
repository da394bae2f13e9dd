#include "report/result_folder.h"

#include "base/status_macros.h"
#include "compare/result_file.h"
#include "report/csv.h"
#include "report/page.h"
#include "report/result_view.h"

namespace gradsync {

absl::Status SaveResult(const v1::Result& result, const std::string& folder) {
  ASSIGN_OR_RETURN(const std::string json, ToJson(result));
  RETURN_IF_ERROR(SaveFile(ResultPath(folder), json));
  RETURN_IF_ERROR(SaveFile(CsvPath(folder), report::FormatCsv(result)));
  // A prediction without a baseline is of a bench.
  const bool is_comparison =
      result.command() == "compare" || (report::IsPrediction(result) && result.has_baseline());
  if (!is_comparison) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string page, report::FormatPage(result));
  return SaveFile(ReportPath(folder), page);
}

std::vector<std::string> ResultFiles(const std::string& folder) {
  return {ResultPath(folder), CsvPath(folder), ReportPath(folder)};
}

absl::Status CheckNewResult(const std::string& folder) {
  for (const std::string& path : ResultFiles(folder)) RETURN_IF_ERROR(CheckNewFile("--out", path));
  return absl::OkStatus();
}

}  // namespace gradsync
