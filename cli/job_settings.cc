#include "cli/job_settings.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/make_request.h"
#include "cluster/remote.h"
#include "compare/plan.h"
#include "google/protobuf/text_format.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// By the name of the flag.
using Values = std::map<std::string, std::vector<std::string>>;

// As a user would write it. `index` is -1 unless the field is repeated.
std::string TextOf(const Message& message, const FieldDescriptor& field, int index) {
  const auto& fields = *message.GetReflection();
  switch (field.type()) {
    case FieldDescriptor::TYPE_STRING:
      return index < 0 ? fields.GetString(message, &field)
                       : fields.GetRepeatedString(message, &field, index);
    case FieldDescriptor::TYPE_MESSAGE: {
      google::protobuf::Duration duration;
      duration.CopyFrom(fields.GetMessage(message, &field));
      return absl::FormatDuration(FromProto(duration));
    }
    default: {
      std::string text;
      google::protobuf::TextFormat::PrintFieldValueToString(message, &field, index, &text);
      return text;
    }
  }
}

void AddValues(const Message& message, Values& values) {
  std::vector<const FieldDescriptor*> set_fields;
  message.GetReflection()->ListFields(message, &set_fields);
  for (const FieldDescriptor* field : set_fields) {
    if (field->message_type() == v1::Sweep::descriptor()) {
      AddValues(message.GetReflection()->GetMessage(message, field), values);
      continue;
    }
    std::vector<std::string>& texts = values[absl::StrReplaceAll(field->name(), {{"_", "-"}})];
    if (!field->is_repeated()) texts.push_back(TextOf(message, *field, -1));
    for (int i = 0; field->is_repeated() && i < message.GetReflection()->FieldSize(message, field);
         ++i) {
      texts.push_back(TextOf(message, *field, i));
    }
  }
}

Values ValuesOf(const v1::Job& job) {
  Values values;
  AddValues(job, values);
  return values;
}

// Some follow from whether the job replays, runs a program, or has a graph.
Values DefaultsBeside(const v1::Job& job, const CommandInfo& command) {
  std::vector<Setting> work;
  if (!job.profile().empty()) work.push_back({FindFlag("profile", kCompare), {"vgg16"}});
  if (RunsProgram(job)) work.push_back({FindFlag(kCommandFlag, kCompare), {"true"}, "", "/"});
  if (IsGraph(job)) work.push_back({FindFlag("model", kCompare), {job.model()}, "--model"});
  Values defaults = ValuesOf(MakeRequest(command, work, {}).value().job);
  if (IsGraph(job)) defaults.erase("model");
  defaults.erase("profile");
  defaults.erase("directory");
  return defaults;
}

std::string Quoted(const std::string& word) {
  const bool plain = std::ranges::all_of(
      word, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("+,-./:_", c); });
  return plain && !word.empty() ? word : ShellLine({word});
}

absl::StatusOr<Request> RequestOfService(const v1::Job& job, const std::filesystem::path& base,
                                         bool is_recorded) {
  std::vector<Setting> settings;
  for (const auto& [name, texts] : ValuesOf(job)) {
    const std::string origin = absl::StrCat("job.", absl::StrReplaceAll(name, {{"-", "_"}}));
    const Flag* flag = FindFlag(name, kSubmit);
    if (flag == nullptr || name == "out") {
      return absl::InvalidArgumentError(
          absl::StrCat(origin, " is not for the service's clients to set; leave it out"));
    }
    settings.push_back({flag, texts, origin, base, is_recorded});
  }
  return MakeRequest(*std::ranges::find(kCommands, kCompare, &CommandInfo::command), {}, settings);
}

}  // namespace

std::string CommandLineOf(const Request& request) {
  v1::Job job = request.job;
  ClearOutputs(job);
  Values values = ValuesOf(job);
  values.erase(std::string(kCommandFlag));
  // A configuration file may have these beside the flags that replace them.
  if (job.epochs() > 0) values.erase("steps");
  if (job.has_global_batch_size()) values.erase("batch-size");
  Values defaults = DefaultsBeside(job, *request.command);
  if (job.has_target_accuracy()) defaults.erase("steps");
  const std::string bare = absl::StrCat("gradsync ", request.command->name);
  std::string line = bare;
  for (const Flag& flag : Flags()) {
    const auto given = values.find(std::string(flag.name));
    if ((flag.commands & request.command->command) == 0 || given == values.end() ||
        given->second == defaults[given->first]) {
      continue;
    }
    absl::StrAppend(&line, " --", flag.name);
    if (!flag.type.placeholder.empty())
      absl::StrAppend(&line, " ", Quoted(absl::StrJoin(given->second, ",")));
  }
  if (RunsProgram(job)) line += " --";
  for (const std::string& word : job.command()) absl::StrAppend(&line, " ", Quoted(word));
  // Without any flag, compare gives its first answer instead.
  if (line == bare && request.command->command == kCompare)
    absl::StrAppend(&line, " --repeats ", job.repeats());
  return line;
}

absl::StatusOr<Request> Recast(v1::Job job, Command command) {
  ClearOutputs(job);
  std::vector<Setting> settings;
  for (const auto& [name, texts] : ValuesOf(job)) {
    const Flag* own = FindFlag(name, command);
    settings.push_back({.flag = own != nullptr ? own : FindFlag(name, ~0U),
                        .values = texts,
                        .origin = "--" + name,
                        .is_recorded = true});
  }
  return MakeRequest(*std::ranges::find(kCommands, command, &CommandInfo::command), {}, settings);
}

absl::StatusOr<Request> CompareRequestFor(const v1::Job& job, const std::filesystem::path& base) {
  // `submit` sends its job with every default filled in, idle ones too, and so does a client that
  // sends back a stored job. Such a job comes out as it went in.
  absl::StatusOr<Request> whole = StoredRequestFor(job, base);
  if (whole.ok() && whole->job.SerializeAsString() == job.SerializeAsString()) return whole;
  return RequestOfService(job, base, /*is_recorded=*/false);
}

absl::StatusOr<Request> StoredRequestFor(const v1::Job& job, const std::filesystem::path& base) {
  return RequestOfService(job, base, /*is_recorded=*/true);
}

}  // namespace gradsync
