// Configuration files and profiles. The input is the file, and is read as both.

#include <google/protobuf/json/json.h>

#include <string>
#include <vector>

#include "cli/config_file.h"
#include "cli/make_request.h"
#include "tests/fuzz/fuzz.h"
#include "worker/profile.h"

namespace gradsync::documents_fuzz {
namespace {

void FuzzConfiguration(const std::string& path, const CommandInfo& command) {
  const absl::StatusOr<std::vector<Setting>> settings = ReadConfigFile(path, command);
  if (!Accepted(settings.status(), path)) return;
  for (const Setting& setting : *settings) {
    Require(setting.flag != nullptr && !setting.values.empty());
  }
  Accepted(MakeRequest(command, {}, *settings).status(), "");
}

void FuzzProfile(const std::string& path) {
  v1::Job job;
  job.set_profile(path);
  const absl::StatusOr<v1::Profile> profile = LoadProfile(job);
  if (!Accepted(profile.status(), path)) return;
  Require(ParametersOf(*profile) > 0 && ComputeSeconds(*profile) > 0);
  std::string json;
  Require(google::protobuf::json::MessageToJsonString(*profile, &json).ok());
  Require(ParametersOf(ParseProfile(json, path).value()) == ParametersOf(*profile));

  job.mutable_step_time()->set_seconds(1);
  const double seconds = ComputeSeconds(LoadProfile(job).value());
  Require(seconds > 0.999 && seconds < 1.001);
}

}  // namespace

void Fuzz(Input input) {
  const std::string_view text = input.Rest();
  const Scratch folder;
  const std::string path = folder.Write("document", text);
  FuzzConfiguration(path, kCommands[text.size() % kCommands.size()]);
  FuzzProfile(path);
}

const FuzzTarget kTarget("documents", Fuzz);

}  // namespace gradsync::documents_fuzz
