#include "data/graph/csv.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "data/files.h"

namespace gradsync {
namespace {

constexpr size_t kBlockBytes = 1 << 20;
constexpr size_t kMostLineBytes = 64 << 20;

// What a spreadsheet writes in place of a number. Any other line that starts with # is a comment.
constexpr auto kCellErrors = std::to_array<std::string_view>(
    {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"});

// These are in lower case, without punctuation or spaces.
constexpr auto kValueWords =
    std::to_array<std::string_view>({"na", "null", "none", "nil", "true", "false"});
constexpr auto kIdNames =
    std::to_array<std::string_view>({"id", "ids", "idx", "index", "nid", "node", "nodes", "nodeid",
                                     "nodeids", "nodeidx", "nodeindex", "vertex", "vertexid"});

bool IsAmong(std::span<const std::string_view> words, std::string_view field) {
  std::string word = absl::AsciiStrToLower(field);
  std::erase_if(word, [](unsigned char c) { return absl::ascii_ispunct(c) || c == ' '; });
  return std::ranges::count(words, word) > 0;
}

// pandas writes an index without a name, and calls it this once it has read it back.
bool IsIndexName(std::string_view name) { return name.empty() || name == "Unnamed: 0"; }

bool IsComment(std::string_view line) {
  const auto starts_line = [&](std::string_view error) { return line.starts_with(error); };
  return line.starts_with('#') && std::ranges::none_of(kCellErrors, starts_line);
}

// A comma beside a semicolon or a tab is a decimal one.
char SeparatorOf(std::string_view line) {
  for (const char separator : {';', '\t', ',', ' '}) {
    if (absl::StrContains(line, separator)) return separator;
  }
  return ',';
}

// A line with even one number, or with no name, counts as a row. A typing error in it is then
// reported, and not skipped as a header.
bool IsHeader(Fields fields) {
  if (fields.size() > 1 && (IsIndexName(fields[0]) || IsAmong(kIdNames, fields[0])) &&
      NumbersItsColumns(fields.subspan(1))) {
    return true;
  }
  const auto is_value = [](std::string_view field) {
    return ParseNumber(field).has_value() || std::ranges::count(kCellErrors, field) > 0;
  };
  const auto is_name = [](std::string_view field) {
    return !field.empty() && !absl::StrContains("0123456789+-.[(?", field.front()) &&
           !IsAmong(kValueWords, field);
  };
  return std::ranges::none_of(fields, is_value) && std::ranges::any_of(fields, is_name);
}

// Turns lines into rows.
class Table {
 public:
  Table(const std::string& path, const CsvOptions& options, RowVisitor visit)
      : path_(path), options_(options), visit_(visit) {}

  const CsvHeader& header() const { return header_; }
  bool is_full() const { return rows_ == options_.most_rows; }

  absl::Status AddLine(std::string_view line) {
    if (++line_number_ == 1) absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
    const std::string_view stripped = absl::StripAsciiWhitespace(line);
    if (is_full() || stripped.empty() || IsComment(stripped)) return absl::OkStatus();
    if (columns_ == 0) separator_ = SeparatorOf(stripped);
    Split(line);
    // A spreadsheet's empty row.
    if (fields_.size() > 1 && std::ranges::all_of(fields_, &std::string_view::empty))
      return absl::OkStatus();
    if (!std::exchange(may_be_header_, false) || !IsHeader(fields_)) return AddRow();
    header_ = {.names = {fields_.begin(), fields_.end()}, .line = line_number_};
    // One field, or words with spaces, may be a title, which says nothing of the columns.
    if (fields_.size() > 1 && separator_ != ' ') columns_ = fields_.size();
    return absl::OkStatus();
  }

 private:
  struct IdColumn {
    size_t place = 0;
    std::string name;
  };

  void Split(std::string_view line) {
    fields_.clear();
    for (std::string_view field : absl::StrSplit(line, separator_)) {
      field = absl::StripAsciiWhitespace(field);
      if (field.empty() && separator_ == ' ') continue;
      if (field.size() >= 2 && field.front() == '"' && field.back() == '"')
        field = field.substr(1, field.size() - 2);
      fields_.push_back(field);
    }
  }

  absl::Status AddRow() {
    if (columns_ == 0) columns_ = fields_.size();
    if (fields_.size() != columns_) {
      return AtLine(absl::StrFormat("has %d field%s, but the lines before it have %d",
                                    fields_.size(), fields_.size() == 1 ? "" : "s", columns_));
    }
    if (std::exchange(skips_row_, false)) return absl::OkStatus();
    if (rows_ == 0) ReadLayout();
    if (ends_in_separator_) {
      if (!fields_.back().empty()) return AtLine("has a last field, which the first row lacks");
      fields_.pop_back();
    }
    for (const auto& [place, name] : id_columns_) {
      if (ParseWholeNumber(fields_[place]) != rows_) {
        return AtLine(absl::StrFormat(
            "%s should be %d here, as ids count the rows from 0; sort and number the rows so, or "
            "remove that column",
            name.empty() ? "the index in the first column" : "the column " + name, rows_));
      }
      fields_.erase(fields_.begin() + static_cast<ptrdiff_t>(place));
    }
    ++rows_;
    const absl::Status status = visit_(fields_);
    return status.ok() ? status : AtLine(status.message());
  }

  // Finds from the first row which columns hold no data, and takes their names out of the header.
  // At least one column stays.
  void ReadLayout() {
    std::vector<std::string>& names = header_.names;
    if (names.size() > 1 && names.size() != columns_) names = {absl::StrJoin(names, " ")};
    ends_in_separator_ =
        columns_ > 1 && fields_.back().empty() && (names.size() <= 1 || names.back().empty());
    if (ends_in_separator_ && names.size() > 1) names.pop_back();
    for (size_t place = names.size(); place-- > 0 && names.size() > 1;) {
      const bool is_index = IsIndexName(names[place]) && (place == 0 || !names[place].empty());
      if (!is_index && !(options_.rows_are_nodes && IsAmong(kIdNames, names[place]))) continue;
      id_columns_.push_back({place, names[place]});
      names.erase(names.begin() + static_cast<ptrdiff_t>(place));
    }
  }

  absl::Status AtLine(std::string_view cause) const {
    return BadData(path_, absl::StrCat("line ", line_number_, ": ", cause));
  }

  const std::string& path_;
  const CsvOptions options_;
  const RowVisitor visit_;
  int64_t line_number_ = 0;
  int64_t rows_ = 0;
  bool may_be_header_ = true;
  bool skips_row_ = options_.has_numbered_header;
  char separator_ = ',';
  size_t columns_ = 0;  // 0 until a header or a row has set it.
  CsvHeader header_;
  bool ends_in_separator_ = false;
  std::vector<IdColumn> id_columns_;  // The last one first.
  std::vector<std::string_view> fields_;
};

// Gives `table` the lines that end in `text`, and leaves the rest there.
absl::Status TakeLines(std::string& text, bool is_last, Table& table) {
  const auto ends_line = [](char c) { return c == '\n' || c == '\r'; };
  auto start = text.cbegin();
  while (true) {
    const auto end = std::find_if(start, text.cend(), ends_line);
    // A carriage return may be the first half of a line's end.
    if (end == text.cend() || (!is_last && end + 1 == text.cend())) break;
    RETURN_IF_ERROR(table.AddLine({start, end}));
    start = end + (std::string_view(end, text.cend()).starts_with("\r\n") ? 2 : 1);
  }
  text.erase(text.cbegin(), start);
  return is_last ? table.AddLine(text) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<CsvHeader> ReadCsv(const std::string& path, const CsvOptions& options,
                                  RowVisitor visit) {
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) return BadDataFromErrno(path);
  const absl::Cleanup close = [file] { gzclose(file); };
  Table table(path, options, visit);
  std::string text;
  for (bool is_last = false; !is_last && !table.is_full();) {
    const size_t kept = text.size();
    if (kept > kMostLineBytes) return BadData(path, "has a line of over 64 MiB");
    text.resize(kept + kBlockBytes);
    text.resize(kept + gzfread(&text[kept], 1, kBlockBytes, file));
    int error = Z_OK;
    gzerror(file, &error);
    RETURN_IF_ERROR(CheckGzipRead(path, error));
    if (absl::StrContains(text, '\0')) {
      return BadData(path, "has zero bytes, as UTF-16 and binary files do; save it as UTF-8");
    }
    is_last = text.size() < kept + kBlockBytes;
    RETURN_IF_ERROR(TakeLines(text, is_last, table));
  }
  return table.header();
}

bool NumbersItsColumns(Fields fields) {
  for (int column = 0; const std::string_view field : fields) {
    if (field != absl::StrCat(column++)) return false;
  }
  return true;
}

std::optional<double> ParseNumber(std::string_view field) {
  double number = 0;
  if (absl::SimpleAtod(field, &number) ||
      absl::SimpleAtod(absl::StrReplaceAll(field, {{",", "."}}), &number)) {
    return number;
  }
  return std::nullopt;
}

std::optional<int64_t> ParseWholeNumber(std::string_view field) {
  if (int64_t whole = 0; absl::SimpleAtoi(field, &whole)) return whole;
  const double number = ParseNumber(field).value_or(NAN);
  if (std::abs(number) > 0x1p53 || number != std::trunc(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace gradsync
