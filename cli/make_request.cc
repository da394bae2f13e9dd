#include "cli/make_request.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/graph_settings.h"
#include "cli/idle_settings.h"
#include "compare/predict/hardware.h"
#include "core/status_macros.h"
#include "google/protobuf/text_format.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

using google::protobuf::FieldDescriptor;

std::string FieldName(const Flag& flag) { return absl::StrReplaceAll(flag.name, {{"-", "_"}}); }

const FieldDescriptor* SweepField(const Flag& flag) {
  return v1::Sweep::descriptor()->FindFieldByName(FieldName(flag));
}

// Null for a flag that is not part of the job.
const FieldDescriptor* FieldOf(const Flag& flag, const CommandInfo& command) {
  if (command.sweeps && SweepField(flag) != nullptr) return SweepField(flag);
  return v1::Job::descriptor()->FindFieldByName(FieldName(flag));
}

absl::Status Store(const Flag& flag, const std::string& value, Request& request) {
  const FieldDescriptor* field = FieldOf(flag, *request.command);
  if (field == nullptr) {
    flag.store(value, request);
    return absl::OkStatus();
  }
  google::protobuf::Message* message = &request.job;
  if (field->containing_type() == v1::Sweep::descriptor()) message = request.job.mutable_sweep();
  if (field->type() != FieldDescriptor::TYPE_STRING) {
    if (google::protobuf::TextFormat::ParseFieldValueFromString(value, field, message)) {
      return absl::OkStatus();
    }
    return absl::InternalError(absl::StrCat(value, " does not fit ", field->full_name()));
  }
  if (field->is_repeated()) {
    message->GetReflection()->AddString(message, field, value);
  } else {
    message->GetReflection()->SetString(message, field, value);
  }
  return absl::OkStatus();
}

absl::Status Apply(const Setting& setting, Request& request) {
  const Flag& flag = *setting.flag;
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat(setting.origin, why...));
  };
  const bool is_list = TakesList(flag, *request.command);
  std::vector<std::string_view> texts(setting.values.begin(), setting.values.end());
  const std::string joined = absl::StrJoin(texts, ",");
  // A command's words are taken as they are.
  const bool is_verbatim = flag.name == kCommandFlag;
  if ((is_list && !is_verbatim) || SweepField(flag) != nullptr) {
    texts = absl::StrSplit(joined, ',');
    for (std::string_view& text : texts) text = absl::StripAsciiWhitespace(text);
  }
  if (!is_list && texts.size() > 1) {
    return refuse(" takes one value in ", request.command->name, ", not '", joined, "'",
                  SweepField(flag) != nullptr ? "; compare takes a list" : "");
  }
  std::vector<std::string> stored;
  for (std::string_view text : texts) {
    if (text.empty() && !is_verbatim)
      return refuse(" has an empty value; it takes ", flag.type.placeholder);
    const absl::StatusOr<std::string> value = flag.type.parse(text, setting.base);
    if (!value.ok()) return refuse(": '", text, "' ", value.status().message());
    if (!is_verbatim && std::ranges::count(stored, *value) > 0) continue;
    RETURN_IF_ERROR(Store(flag, *value, request));
    stored.push_back(*value);
  }
  return absl::OkStatus();
}

// Flags that answer the same question. Either replaces the other's default, or its value from a
// file, and the command line may not have both.
constexpr auto kAlternatives = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"steps", "epochs"},
    {"batch-size", "global-batch-size"},
    {"link", "hostfile"},
    {"profile", "model"},
    {"profile", "data"},
    {kCommandFlag, "model"},
    {kCommandFlag, "data"},
    {kCommandFlag, "profile"},
});

void AddTo(Settings& settings, std::span<const Setting> more) {
  for (const Setting& setting : more) {
    for (const auto& [one, other] : kAlternatives) {
      if (setting.flag->name == one) settings.erase(other);
      if (setting.flag->name == other) settings.erase(one);
    }
  }
  for (const Setting& setting : more) settings.insert_or_assign(setting.flag->name, setting);
}

void ForgetDefault(std::string_view name, Settings& settings) {
  if (settings.contains(name) && settings.at(name).origin.empty()) settings.erase(name);
}

bool HasSetting(std::span<const Setting> settings, std::string_view name) {
  return std::ranges::any_of(settings, [&](const Setting& s) { return s.flag->name == name; });
}

// The value of the first flag was chosen for that of the second, and goes when that is replaced.
constexpr auto kChosenFor = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"shrink", "model"},
    {"shrink", "data"},
    {"shrink", "profile"},
    {"shrink", kCommandFlag},
    {"shrink", "link"},
    {"shrink", "hostfile"},
    {"edges", "nodes"},
});

using Rule = std::pair<bool, std::string_view>;  // Whether it is broken, and what to say then.

absl::Status CheckRules(std::span<const Rule> rules) {
  const auto broken = std::ranges::find(rules, true, &Rule::first);
  return broken == rules.end() ? absl::OkStatus() : absl::InvalidArgumentError(broken->second);
}

absl::Status CheckPredictable(const v1::Job& job) {
  const v1::Sweep& sweep = job.sweep();
  const auto has = [](const auto& choices, std::string_view one) {
    return std::ranges::count(choices, one) > 0;
  };
  const bool nccl = has(sweep.algorithm(), "nccl");
  return CheckRules(std::to_array<Rule>({
      {has(sweep.precision(), "fp16"),
       "predict cannot model --precision fp16, which holds every update back; --overlap backward "
       "comes closest"},
      {nccl && job.device() == "cpu", "--algorithm nccl needs --device cuda"},
      {job.has_shrink() && (nccl || job.device() == "cuda" || job.has_pcie()),
       "--shrink predicts a run in the lab, which has no GPUs; leave it out"},
      {FromProto(job.latency()) > absl::Seconds(predict::kMostLatencySeconds),
       "--latency is over the limit of 10s"},
      {!job.sizes().empty() && (!job.profile().empty() || RunsProgram(job)),
       "--sizes predicts a bench, which has neither a --profile nor a program"},
  }));
}

absl::Status CheckCombinations(const Request& request) {
  const v1::Job& job = request.job;
  const CommandInfo& command = *request.command;
  const bool checkpoints = !job.checkpoint_every().empty() || job.max_restarts() > 0;
  const bool replays = !job.profile().empty();
  if (IsGraph(job)) RETURN_IF_ERROR(CheckGraphJob(job, command));
  if (command.command == kPredict) RETURN_IF_ERROR(CheckPredictable(job));
  return CheckRules(std::to_array<Rule>({
      {IsInLab(request) && !job.hostfile().empty(), "give either --link or --hostfile, not both"},
      {RunsProgram(job) && !(job.model() + job.data() + job.profile()).empty(),
       "a command replaces model, data and profile"},
      {job.has_baseline() && RunsProgram(job) && !job.has_batch_size(),
       "--baseline counts samples, so a program needs --batch-size too"},
      {job.out().empty() && ((checkpoints && !RunsProgram(job)) || job.resume()),
       "--checkpoint-every, --resume and --max-restarts need --out DIR"},
      {replays && command.command == kTrain && (checkpoints || job.resume()),
       "a replay has no weights for --checkpoint-every, --resume or --max-restarts"},
      {replays && !(job.model() + job.data()).empty(), "--profile replaces --model and --data"},
      {replays && job.epochs() > 0, "a profile has no data to take --epochs over; give --steps"},
      {replays && job.has_global_batch_size(),
       "--global-batch-size needs real compute, as a profile has the times of one batch size"},
      {job.has_eval_every() && job.eval_every() == 0 && job.has_target_accuracy(),
       "--eval-every 0 would never look at --target-accuracy"},
      {job.data() == "synthetic" && job.has_target_accuracy() && !IsGraph(job),
       "--target-accuracy needs a test set, which synthetic data lacks; give --data"},
      {job.shrink() > 1 && !replays && job.sizes().empty(),
       "--shrink must be 1 with real compute, whose tensors cannot be divided; give --profile"},
  }));
}

// A job has train's defaults even where its command lacks the flag, so that it is whole.
Settings Defaults(const CommandInfo& command) {
  Settings defaults;
  for (const unsigned commands : {unsigned{kTrain}, unsigned{command.command}}) {
    for (const Flag& flag : Flags()) {
      if ((flag.commands & commands) == 0 || flag.default_value.empty()) continue;
      defaults.insert_or_assign(flag.name, Setting{&flag, {std::string(flag.default_value)}});
    }
  }
  return defaults;
}

// `second` overrides `first`, which overrides the defaults that suit their workload.
Settings Merge(const CommandInfo& command, std::span<const Setting> first,
               std::span<const Setting> second) {
  Settings settings = Defaults(command);
  AddTo(settings, first);
  for (const auto& [dependent, name] : kChosenFor) {
    if (HasSetting(second, name)) settings.erase(dependent);
  }
  // Every run's config has one, but without a link it is not the lab's.
  if (command.command == kPredict && settings.contains("shrink") &&
      settings.at("shrink").is_recorded && !settings.contains("link")) {
    settings.erase("shrink");
  }
  AddTo(settings, second);
  if (const auto program = settings.find(kCommandFlag); program != settings.end()) {
    for (const std::string_view name : {"batch-size", "compression", "overlap"})
      ForgetDefault(name, settings);
    const Setting here{FindFlag("directory", kTrain), {"."}, "", program->second.base};
    settings.try_emplace("directory", here);
  } else if (settings.contains("profile")) {
    ForgetDefault("overlap", settings);
  } else {
    // `second` may have turned a replay back into training.
    for (const auto& [name, setting] : Defaults(command)) {
      if (name == "model" || name == "data") settings.try_emplace(name, setting);
    }
  }
  SetGraphDefaults(settings);
  // A few steps give a speed, but no accuracy.
  if (const auto steps = settings.find("steps");
      settings.contains("target-accuracy") && settings.contains("model") &&
      steps != settings.end() && steps->second.origin.empty()) {
    steps->second.values = {"1000"};
  }
  return settings;
}

// Leaves out the settings that cannot be read, as those may yet turn out to be idle.
Request Draft(Request request, const Settings& settings) {
  for (const auto& [name, setting] : settings) Apply(setting, request).IgnoreError();
  return request;
}

// Returns the file's settings that the command takes. One file may serve several commands, so the
// others are only noted, unless the command's result would be wrong without them.
absl::StatusOr<std::vector<Setting>> OwnSettings(std::span<const Setting> from_file,
                                                 std::span<const Setting> given, Request& request) {
  const CommandInfo& command = *request.command;
  std::vector<Setting> own;
  for (const Setting& setting : from_file) {
    const std::string_view name = setting.flag->name;
    if ((setting.flag->commands & command.command) != 0) {
      own.push_back(setting);
      continue;
    }
    const bool is_replaced = std::ranges::any_of(kAlternatives, [&](const auto& pair) {
      return pair.second == name && HasSetting(given, pair.first);
    });
    if (is_replaced) continue;
    if (const auto why = WhyCommandCannotTake(command, name, absl::StrJoin(setting.values, ",")))
      return absl::InvalidArgumentError(absl::StrCat(setting.origin, ": ", *why));
    if (setting.is_recorded) continue;
    request.notes.push_back(absl::StrCat(setting.origin, " is passed over by ", command.name, "; ",
                                         ExplainUnknownFlag(name, command, "")));
  }
  return own;
}

}  // namespace

bool TakesList(const Flag& flag, const CommandInfo& command) {
  const FieldDescriptor* field = FieldOf(flag, command);
  return field != nullptr ? field->is_repeated() && !flag.is_single : flag.is_list;
}

absl::StatusOr<Request> MakeRequest(const CommandInfo& command, std::span<const Setting> given,
                                    std::span<const Setting> from_file) {
  for (const auto& [one, other] : kAlternatives) {
    if (!HasSetting(given, one) || !HasSetting(given, other)) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("give either %s or --%s, not both",
                        one == kCommandFlag ? "a program" : absl::StrCat("--", one), other));
  }
  Request request = {.command = &command};
  for (const Setting& setting : given) request.given_flags.push_back(setting.flag->name);
  ASSIGN_OR_RETURN(const std::vector<Setting> filed, OwnSettings(from_file, given, request));
  Settings settings = Merge(command, filed, given);
  const absl::Status idle =
      DropIdleSettings(Draft(request, settings), Draft(request, Merge(command, given, filed)),
                       Defaults(command), settings);
  // A misspelt value may be what made another setting idle, so it is reported first.
  for (const auto& [name, setting] : settings) RETURN_IF_ERROR(Apply(setting, request));
  RETURN_IF_ERROR(idle);
  if (request.job.directory().ends_with("/.") && request.job.directory().size() > 2)
    request.job.mutable_directory()->resize(request.job.directory().size() - 2);
  RETURN_IF_ERROR(CheckCombinations(request));
  // Real compute drifts from launch to launch, and sleeps do not.
  if ((command.command & kComparing) != 0 && !settings.contains("repeats")) {
    request.job.set_repeats(settings.contains("profile") ? 1 : 4);
  }
  return request;
}

}  // namespace gradsync
