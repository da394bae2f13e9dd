#ifndef GRADSYNC_DATA_GRAPH_CSV_H_
#define GRADSYNC_DATA_GRAPH_CSV_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace gradsync {

using Fields = std::span<const std::string_view>;

// An error says what is wrong with the row. The reader adds the file and the line.
using RowVisitor = absl::FunctionRef<absl::Status(Fields fields)>;

struct CsvOptions {
  // Each row is a node, so a column such as node_id only repeats the row's number.
  bool rows_are_nodes = false;
  // What would be the first row is a header, although it has only numbers.
  bool has_numbered_header = false;
  int64_t most_rows = std::numeric_limits<int64_t>::max();
};

struct CsvHeader {
  // One for each field that the visitor got, or just one for a title. Empty if no line has names.
  std::vector<std::string> names;
  int64_t line = 0;
};

// Calls `visit` with each row of a table of numbers, gzipped or not, and holds only a block of the
// file at a time. All rows must have as many fields as the header, or else as the first row. A
// column that the header names as an index must count the rows from 0, and is left out.
// docs/training.md lists the dialects.
absl::StatusOr<CsvHeader> ReadCsv(const std::string& path, const CsvOptions& options,
                                  RowVisitor visit);

// Whether the fields are "0", "1" and so on, as the header of a pandas table without names is.
bool NumbersItsColumns(Fields fields);

// Also accepts a decimal comma. The result may be infinite or NaN.
std::optional<double> ParseNumber(std::string_view field);

// Also accepts a whole number that is written as a real one: "3.0", "1e+03".
std::optional<int64_t> ParseWholeNumber(std::string_view field);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_GRAPH_CSV_H_
