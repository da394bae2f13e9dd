#include "compare/result_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/text_file.h"
#include "google/protobuf/json/json.h"
#include "job/stored_job.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

// On failure, errno has the cause.
bool WriteDurably(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr) return false;
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  return std::fclose(file) == 0 && written;
}

}  // namespace

Runs BaselinesOf(const v1::Result& result) {
  Runs runs;
  if (result.has_baseline()) runs.push_back(&result.baseline());
  for (const v1::Run& run : result.other_baselines()) runs.push_back(&run);
  return runs;
}

Runs AllRuns(const v1::Result& result) {
  Runs runs = BaselinesOf(result);
  for (const v1::Run& run : result.runs()) runs.push_back(&run);
  for (const v1::Run& run : result.with_full_overlap()) runs.push_back(&run);
  return runs;
}

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& document) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(document, &json, options));
  return json;
}

absl::StatusOr<bool> LoadDocument(const std::string& path, google::protobuf::Message& document) {
  if (std::error_code ignored; !fs::exists(path, ignored)) return false;
  std::ostringstream json;
  json << std::ifstream(path).rdbuf();
  const absl::Status parsed = google::protobuf::json::JsonStringToMessage(
      json.view(), &document, {.ignore_unknown_fields = true});
  if (parsed.ok()) return true;
  return InvalidArgument(path, " is damaged or unreadable: ", parsed.message());
}

absl::StatusOr<bool> LoadDocument(const std::string& path, v1::Result& result) {
  ASSIGN_OR_RETURN(const bool exists,
                   LoadDocument(path, static_cast<google::protobuf::Message&>(result)));
  const absl::Status checked = CheckRunConfigs(result);
  if (checked.ok()) return exists;
  return InvalidArgument(path, " is damaged: ", checked.message());
}

absl::Status CheckRunConfigs(const v1::Result& result) {
  const v1::Prediction& prediction = result.prediction();
  Runs runs = AllRuns(result);
  if (result.has_first_answer()) runs.push_back(&result.first_answer().baseline());
  for (const v1::Run& run : prediction.measured()) runs.push_back(&run);
  for (const v1::Advice& advice : prediction.advice()) {
    if (advice.has_run()) runs.push_back(&advice.run());
  }
  for (const v1::Run* run : runs) {
    const absl::Status status = FromProto(run->config()).status();
    if (status.ok()) continue;
    return InvalidArgument("the config of run '", run->id(), "' is not valid: ", status.message());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Result> LoadResult(std::string_view flag, const std::string& path) {
  const auto refuse = [&](const auto&... why) { return InvalidArgument(flag, ": ", why...); };
  std::error_code ignored;
  const std::string file = fs::is_directory(path, ignored) ? ResultPath(path) : path;
  const absl::StatusOr<std::string> json = ReadTextFile(file);
  if (!json.ok()) return refuse(json.status().message());
  v1::Result result;
  const absl::Status parsed =
      google::protobuf::json::JsonStringToMessage(*json, &result, {.ignore_unknown_fields = true});
  if (!parsed.ok()) return refuse(file, " is not a result document: ", parsed.message());
  if (result.format() > kResultFormat) {
    return refuse(file, " has format ", result.format(), ", which needs a later gradsync");
  }
  if (result.format() < 1 || result.command().empty()) {
    return refuse(file, " is not a result document: it lacks a format or a command");
  }
  if (const absl::Status checked = CheckRunConfigs(result); !checked.ok())
    return refuse(file, " is damaged: ", checked.message());
  return result;
}

std::string ResultPath(const std::string& folder) { return fs::path(folder) / "result.json"; }

std::string CsvPath(const std::string& folder) { return fs::path(folder) / "result.csv"; }

std::string ReportPath(const std::string& folder) { return fs::path(folder) / "report.html"; }

std::string ProfilePath(const std::string& folder) { return fs::path(folder) / "profile.json"; }

absl::Status CheckNewFile(std::string_view flag, const std::string& path) {
  const auto refuse = [&](const auto&... why) { return InvalidArgument(flag, ": ", path, why...); };
  std::error_code error;
  if (fs::exists(path, error)) return refuse(" already exists; name another, or remove it");
  fs::path existing = fs::absolute(path, error);
  while (existing.has_relative_path() && !fs::exists(existing, error)) {
    existing = existing.parent_path();
  }
  if (!fs::is_directory(existing, error)) {
    return refuse(" cannot be written: ", existing.string(), " is not a folder");
  }
  if (access(existing.c_str(), W_OK | X_OK) != 0) {
    const std::string cause = std::generic_category().message(errno);
    return refuse(" cannot be written: ", existing.string(), ": ", cause);
  }
  return absl::OkStatus();
}

absl::Status SaveFile(const std::string& path, const std::string& text) {
  const std::string draft = absl::StrCat(path, ".", getpid());
  std::error_code error;
  fs::create_directories(fs::path(path).parent_path(), error);
  if (!error && (!WriteDurably(draft, text) || std::rename(draft.c_str(), path.c_str()) != 0)) {
    error.assign(errno, std::generic_category());
    unlink(draft.c_str());
  }
  if (!error) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("cannot write ", path, ": ", error.message()));
}

}  // namespace gradsync
