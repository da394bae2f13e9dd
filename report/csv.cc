#include "report/csv.h"

#include <array>
#include <charconv>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/time_util.h"
#include "report/result_view.h"

namespace gradsync::report {
namespace {

using google::protobuf::Duration;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Fields = std::vector<const FieldDescriptor*>;

// Returns the fields whose value fits one cell.
Fields SingleFields(const google::protobuf::Descriptor& type) {
  Fields fields;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    const auto* nested = field->message_type();
    if (!field->is_repeated() && (nested == nullptr || nested == Duration::descriptor())) {
      fields.push_back(field);
    }
  }
  return fields;
}

// Some spreadsheets pass over blanks before they look for a formula.
bool LooksLikeFormula(std::string_view text) {
  const std::string_view rest = absl::StripLeadingAsciiWhitespace(text);
  return !rest.empty() && absl::StrContains("=+-@", rest.front());
}

std::string TextCell(std::string_view text) {
  std::string cell = absl::StrCat(LooksLikeFormula(text) ? "'" : "", text);
  // Importers may also split at semicolons and tabs.
  if (cell.find_first_of("\",;\t\r\n") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

// The fewest digits that read back as the same number.
std::string NumberCell(double number) {
  std::array<char, 32> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

std::string Cell(const Message& message, const FieldDescriptor* field) {
  const auto& from = *message.GetReflection();
  if (field->has_presence() && !from.HasField(message, field)) return "";
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_STRING:
      return TextCell(from.GetString(message, field));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return NumberCell(from.GetDouble(message, field));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return google::protobuf::util::TimeUtil::ToString(
          google::protobuf::DownCastMessage<Duration>(from.GetMessage(message, field)));
    default: {
      std::string text;
      google::protobuf::TextFormat::PrintFieldValueToString(message, field, /*index=*/-1, &text);
      return text;
    }
  }
}

std::string WarningCodes(const v1::Run& run) {
  std::vector<std::string_view> codes;
  for (const v1::Warning& warning : run.warnings()) codes.push_back(warning.code());
  return TextCell(absl::StrJoin(codes, " "));
}

}  // namespace

std::string FormatCsv(const v1::Result& result) {
  const google::protobuf::Descriptor& run_type = *v1::Run::descriptor();
  const Fields run_fields = SingleFields(run_type);
  const Fields job_fields = SingleFields(*run_type.FindFieldByName("config")->message_type());
  std::string csv;
  for (const FieldDescriptor* field : run_fields) absl::StrAppend(&csv, field->name(), ",");
  csv += "warnings";
  for (const FieldDescriptor* field : job_fields) absl::StrAppend(&csv, ",config.", field->name());
  csv += "\r\n";
  for (const v1::Run* run : AllRuns(result)) {
    for (const FieldDescriptor* field : run_fields) absl::StrAppend(&csv, Cell(*run, field), ",");
    csv += WarningCodes(*run);
    for (const FieldDescriptor* field : job_fields) {
      absl::StrAppend(&csv, ",", Cell(run->config(), field));
    }
    csv += "\r\n";
  }
  return csv;
}

}  // namespace gradsync::report
