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
#include "compare/axes.h"
#include "compare/plan.h"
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

// A recorded job has a value for these, so only the command line is held to this.
absl::Status CheckGivenWithReplay(const CommandInfo& command, std::span<const Setting> given) {
  for (const Setting& setting : given) {
    for (const std::string_view name : kUnusedInReplay) {
      if (setting.flag->name != name || DescribesCluster(name, command)) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          setting.origin, " has no meaning with --profile, which computes nothing; leave it out"));
    }
  }
  return absl::OkStatus();
}

// Leaves only the settings that have a meaning for the user's program.
absl::Status FitToProgram(const CommandInfo& command, std::span<const Setting> given,
                          Settings& settings) {
  std::vector<std::string_view> unused(kUnusedInProgram.begin(), kUnusedInProgram.end());
  if (command.command == kTrain) unused.insert(unused.end(), {"steps", "resume"});
  std::erase_if(unused, [&](std::string_view name) { return DescribesCluster(name, command); });
  for (const Setting& setting : given) {
    if (std::ranges::count(unused, setting.flag->name) == 0) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        setting.origin, " has no meaning for a program, which has a training loop of its own; ",
        "leave it out, or put it after the program's name"));
  }
  for (const std::string_view name : unused) settings.erase(name);
  for (const std::string_view name : {"batch-size", "compression", "overlap"})
    ForgetDefault(name, settings);
  const Setting here{
      FindFlag("directory", command.command), {"."}, "", settings.at(kCommandFlag).base};
  settings.try_emplace("directory", here);
  return absl::OkStatus();
}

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
  const bool bench = !job.sizes().empty();
  return CheckRules(std::to_array<Rule>({
      {sweep.staleness_size() > has(sweep.staleness(), "none"),
       "predict cannot model --staleness, where the servers update; compare runs it in the lab"},
      {job.has_global_batch_size(),
       "predict cannot model --global-batch-size, as a profile has the times of one batch size"},
      {job.accumulate() > 1,
       "predict cannot model --accumulate; give a --profile of a script that accumulates"},
      {job.has_clip_norm() || has(sweep.precision(), "fp16"),
       "predict cannot model --clip-norm or --precision fp16, which hold every update back; "
       "--overlap backward comes closest"},
      {sweep.precision_size() > 1, "predict takes one --precision, that of its profile"},
      {job.epochs() > 0, "predict has no data to take --epochs over; leave it out"},
      {job.deterministic(), "predict cannot model --deterministic; leave it out"},
      {nccl && job.device() == "cpu", "--algorithm nccl needs --device cuda"},
      {job.has_shrink() && (nccl || job.device() == "cuda" || job.has_pcie()),
       "--shrink predicts a run in the lab, which has no GPUs; leave it out"},
      {FromProto(job.latency()) > absl::Seconds(predict::kMostLatencySeconds),
       "--latency is over the limit of 10s"},
      {job.has_server_price() && !job.has_worker_price(), "--server-price needs --worker-price"},
      {bench && (!job.profile().empty() || RunsProgram(job)),
       "--sizes predicts a bench, which has neither a --profile nor a program"},
      {bench && (job.has_target_efficiency() || job.has_worker_price() || job.has_measured() ||
                 job.has_straggler() || job.jitter() > 0 || sweep.overlap_size() > 1),
       "--sizes predicts a bench, to which --target-efficiency, prices, --measured, --straggler, "
       "--jitter and --overlap do not apply"},
  }));
}

absl::Status CheckCombinations(const v1::Job& job, const CommandInfo& command) {
  const bool checkpoints = !job.checkpoint_every().empty() || job.max_restarts() > 0;
  const bool replays = !job.profile().empty();
  const bool predicts = command.command == kPredict;
  if (predicts) RETURN_IF_ERROR(CheckPredictable(job));
  if (IsGraph(job)) RETURN_IF_ERROR(CheckGraphJob(job));
  const bool in_lab = predicts || !job.link().empty() || !job.sweep().link().empty();
  return CheckRules(std::to_array<Rule>({
      {in_lab && !job.hostfile().empty(), "give either --link or --hostfile, not both"},
      {in_lab && !job.interface().empty(),
       "the lab's hosts have one interface; leave --interface out"},
      {job.has_directory() && !RunsProgram(job), "--directory is that of a program after --"},
      {job.has_baseline() && RunsProgram(job) && !job.has_batch_size(),
       "--baseline counts samples, so a program needs --batch-size too"},
      {job.out().empty() && ((checkpoints && !RunsProgram(job)) || job.resume()),
       "--checkpoint-every, --resume and --max-restarts need --out DIR"},
      {replays && command.command == kTrain && (checkpoints || job.resume()),
       "a replay has no weights for --checkpoint-every, --resume or --max-restarts"},
      {job.has_step_time() && !replays, "--step-time stretches a profile; give --profile too"},
      {replays && !(job.model() + job.data()).empty(), "--profile replaces --model and --data"},
      {replays && job.epochs() > 0, "a profile has no data to take --epochs over; give --steps"},
      {replays && job.has_global_batch_size(),
       "--global-batch-size needs real compute, as a profile has the times of one batch size"},
      {!in_lab && (job.has_workers_per_host() || job.has_hosts_per_rack() || job.has_uplink()),
       "--workers-per-host, --hosts-per-rack and --uplink lay out the lab; give --link too. For "
       "real hosts, a hostfile has slots=N and rack=NAME"},
      {job.has_uplink() && !job.has_hosts_per_rack(),
       "--uplink is that of a rack; give --hosts-per-rack too"},
      {job.has_eval_every() && !job.has_target_accuracy() && !IsGraph(job),
       "--eval-every needs --target-accuracy, or --model graphsage"},
      {job.has_eval_every() && job.eval_every() == 0 && job.has_target_accuracy(),
       "--eval-every 0 would never look at --target-accuracy"},
      {replays && job.has_target_accuracy(),
       "a replay learns nothing, so has no --target-accuracy"},
      {job.data() == "synthetic" && job.has_target_accuracy() && !IsGraph(job),
       "--target-accuracy needs a test set, which synthetic data lacks; give --data"},
      {job.shrink() > 1 && !in_lab, "--shrink divides the rate of --link; give that too"},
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

bool UsesMode(const v1::Job& job, std::string_view mode) {
  return mode.empty() || mode == job.mode() || std::ranges::count(job.sweep().mode(), mode) > 0;
}

// So that the job passes CheckModes when it is read again.
void DropOtherModesChoices(v1::Job& job) {
  if (!UsesMode(job, "ps")) job.clear_servers();
  if (!UsesMode(job, "ps")) job.clear_staleness();
  if (!UsesMode(job, "allreduce")) job.clear_algorithm();
  if (!job.has_sweep()) return;
  if (!UsesMode(job, "ps")) job.mutable_sweep()->clear_servers();
  if (!UsesMode(job, "ps")) job.mutable_sweep()->clear_staleness();
  if (!UsesMode(job, "allreduce")) job.mutable_sweep()->clear_algorithm();
}

absl::Status CheckModes(std::span<const Setting> settings, const v1::Job& job) {
  for (const Setting& setting : settings) {
    const std::string_view mode = ModeOfField(FieldName(*setting.flag));
    if (UsesMode(job, mode)) continue;
    if (setting.flag->name == "staleness") {
      if (!AsksForStaleness(job)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(setting.origin, ": ", kWhyAllreduceIsNeverStale, "; use --mode ps"));
    }
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has no meaning with --mode %s; leave it out, or use --mode %s", setting.origin,
        job.mode().empty() ? job.sweep().mode(0) : job.mode(), mode));
  }
  return absl::OkStatus();
}

}  // namespace

bool TakesList(const Flag& flag, const CommandInfo& command) {
  const FieldDescriptor* field = FieldOf(flag, command);
  return field != nullptr ? field->is_repeated() : flag.is_list;
}

absl::StatusOr<Request> MakeRequest(const CommandInfo& command, std::span<const Setting> given,
                                    std::span<const Setting> from_file) {
  const auto is_given = [&](std::string_view name) {
    return std::ranges::any_of(given, [&](const Setting& s) { return s.flag->name == name; });
  };
  for (const auto& [one, other] : kAlternatives) {
    if (!is_given(one) || !is_given(other)) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("give either %s or --%s, not both",
                        one == kCommandFlag ? "a program" : absl::StrCat("--", one), other));
  }
  Settings settings = Defaults(command);
  AddTo(settings, from_file);
  // These were chosen for the file's link and profile.
  if (is_given("model") || is_given("data") || is_given(kCommandFlag)) settings.erase("step-time");
  if (is_given("model") || is_given("data") || is_given("profile")) settings.erase("directory");
  for (const std::string_view name : {"model", "data", "profile", "command", "link", "hostfile"}) {
    if (is_given(name)) settings.erase("shrink");
  }
  // Every run's config has one, but without a link it is not the lab's.
  if (command.command == kPredict && !settings.contains("link")) settings.erase("shrink");
  for (const std::string_view name : {"workers-per-host", "hosts-per-rack", "uplink"}) {
    if (is_given("hostfile")) settings.erase(name);
  }
  AddTo(settings, given);
  if (settings.contains(kCommandFlag)) {
    if (settings.contains("model") || settings.contains("data") || settings.contains("profile"))
      return absl::InvalidArgumentError("a command replaces model, data and profile");
    RETURN_IF_ERROR(FitToProgram(command, given, settings));
  } else if (settings.contains("profile")) {
    RETURN_IF_ERROR(CheckGivenWithReplay(command, given));
    ForgetDefault("overlap", settings);
  } else {
    // The command line may have turned a file's replay back into training.
    for (const auto& [name, setting] : Defaults(command)) {
      if (name == "model" || name == "data") settings.try_emplace(name, setting);
    }
  }

  RETURN_IF_ERROR(FitToModel(command, given, settings));

  // A few steps give a speed, but no accuracy.
  if (const auto steps = settings.find("steps"); settings.contains("target-accuracy") &&
                                                 steps != settings.end() &&
                                                 steps->second.origin.empty()) {
    steps->second.values = {"1000"};
  }

  Request request = {.command = &command};
  for (const Setting& setting : given) request.given_flags.push_back(setting.flag->name);
  for (const auto& [name, setting] : settings) RETURN_IF_ERROR(Apply(setting, request));
  if (request.job.directory().ends_with("/.") && request.job.directory().size() > 2)
    request.job.mutable_directory()->resize(request.job.directory().size() - 2);
  RETURN_IF_ERROR(CheckCombinations(request.job, command));
  // Real compute drifts from launch to launch, and sleeps do not.
  if ((command.command & kComparing) != 0 && !settings.contains("repeats")) {
    request.job.set_repeats(settings.contains("profile") ? 1 : 4);
  }
  RETURN_IF_ERROR(CheckModes(given, request.job));
  // --mode may switch a file that was written for the other mode.
  if (!is_given("mode")) RETURN_IF_ERROR(CheckModes(from_file, request.job));
  DropOtherModesChoices(request.job);
  return request;
}

}  // namespace gradsync
