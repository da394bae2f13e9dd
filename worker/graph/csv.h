#ifndef GRADSYNC_WORKER_GRAPH_CSV_H_
#define GRADSYNC_WORKER_GRAPH_CSV_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace gradsync {

// An error says what is wrong with the row, which the reader then names.
using RowVisitor = absl::FunctionRef<absl::Status(std::span<const std::string_view> fields)>;

// Gives `visit` each row of a table of numbers, gzipped or not, without holding more than a block
// of it. All rows have as many fields as the header, or else the first. docs/graphs.md lists the
// dialects.
absl::Status ReadCsv(const std::string& path, RowVisitor visit);

// Also with a decimal comma. May be infinite or NaN.
std::optional<double> ParseNumber(std::string_view field);

// Also as a real number may be written: "3.0", "1e+03".
std::optional<int64_t> ParseWholeNumber(std::string_view field);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_CSV_H_
