#include "worker/graph/csv.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/status_macros.h"
#include "worker/data/files.h"

namespace gradsync {
namespace {

constexpr size_t kBlockBytes = 1 << 20;
constexpr size_t kMostLineBytes = 64 << 20;

// A comma beside either of the others is a decimal one.
char SeparatorOf(std::string_view line) {
  if (absl::StrContains(line, ';')) return ';';
  return absl::StrContains(absl::StripAsciiWhitespace(line), '\t') ? '\t' : ',';
}

// Turns lines into rows.
class Table {
 public:
  Table(const std::string& path, RowVisitor visit) : path_(path), visit_(visit) {}

  absl::Status AddLine(std::string_view line) {
    if (++line_number_ == 1) absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
    if (absl::StripAsciiWhitespace(line).empty()) return absl::OkStatus();
    if (columns_ == 0) separator_ = SeparatorOf(line);
    Split(line);
    // A spreadsheet's empty row.
    if (fields_.size() > 1 && std::ranges::all_of(fields_, &std::string_view::empty))
      return absl::OkStatus();
    if (std::exchange(may_be_header_, false) && IsHeader()) return AddHeader();
    if (columns_ == 0) columns_ = fields_.size();
    if (fields_.size() != columns_) {
      return AtLine(absl::StrFormat("has %d field%s, but the lines before it have %d",
                                    fields_.size(), fields_.size() == 1 ? "" : "s", columns_));
    }
    const absl::Status status = visit_(fields_);
    return status.ok() ? status : AtLine(status.message());
  }

 private:
  void Split(std::string_view line) {
    fields_.clear();
    for (std::string_view field : absl::StrSplit(line, separator_)) {
      field = absl::StripAsciiWhitespace(field);
      if (field.size() >= 2 && field.front() == '"' && field.back() == '"')
        field = field.substr(1, field.size() - 2);
      fields_.push_back(field);
    }
  }

  // A line with even one number, or with no name, is a row, so that a slip in it is not passed
  // over.
  bool IsHeader() const {
    const auto is_number = [](std::string_view field) { return ParseNumber(field).has_value(); };
    const auto is_name = [](std::string_view field) {
      return !field.empty() && !absl::StrContains("0123456789+-.[(", field.front());
    };
    return std::ranges::none_of(fields_, is_number) && std::ranges::any_of(fields_, is_name);
  }

  absl::Status AddHeader() {
    if (fields_[0].empty())
      return AtLine("the first column has no name, as an index has; save the table without it");
    // One field may be a title, which says nothing of the columns.
    if (fields_.size() > 1) columns_ = fields_.size();
    return absl::OkStatus();
  }

  absl::Status AtLine(std::string_view cause) const {
    return BadData(path_, absl::StrCat("line ", line_number_, ": ", cause));
  }

  const std::string& path_;
  const RowVisitor visit_;
  int64_t line_number_ = 0;
  bool may_be_header_ = true;
  char separator_ = ',';
  size_t columns_ = 0;  // 0 until a line has told.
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

absl::Status ReadCsv(const std::string& path, RowVisitor visit) {
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) return BadData(path, std::generic_category().message(errno));
  const absl::Cleanup close = [file] { gzclose(file); };
  Table table(path, visit);
  std::string text;
  for (bool is_last = false; !is_last;) {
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
  return absl::OkStatus();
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
