#include "job/same_run.h"

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/units.h"
#include "google/protobuf/descriptor.h"
#include "job/setting_values.h"
#include "job/settings.h"
#include "job/stored_job.h"
#include "job/values.h"
#include "job/workload.h"

namespace gradsync {
namespace {

bool ReusesTimings(Reuse reuse) { return reuse >= Reuse::kBaselineTimings; }

bool TellsRunsApart(Identity identity, Reuse reuse) {
  return identity == Identity::kFixed || (identity == Identity::kTiming && ReusesTimings(reuse)) ||
         (identity == Identity::kHyperparameter && reuse != Reuse::kCheckpoint);
}

// Returns the value as a user would write it. As in a stored job, an unset number equals 0.
std::string ComparedText(const Setting& setting, const SettingValues& values) {
  using Field = google::protobuf::FieldDescriptor;
  const Field& field = *setting.stored_field;
  if (values.Has(setting.name) || field.is_repeated() || field.type() == Field::TYPE_STRING)
    return FormatValues(values.Get(setting.name), " ");
  return field.type() == Field::TYPE_BOOL ? "false" : "0";
}

std::string Difference(std::string_view name, std::string_view earlier, std::string_view now) {
  return absl::StrCat(name, " ", earlier.empty() ? "(none)" : earlier, ", not ",
                      now.empty() ? "(none)" : now);
}

// Returns the settings of `job`, without those whose difference from `other` has no effect.
SettingValues ComparedValues(const Job& job, const Job& other, Reuse reuse) {
  SettingValues values = StoredValuesOf(job);
  const auto ignore = [&](std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) values.by_name.erase(name);
  };
  if (values.Is("optimizer", "adam")) ignore({"momentum"});
  if (values.Has("profile") && values.Number("jitter") == 0) ignore({"seed"});
  if (values.Number("layers") == 1) ignore({"hidden", "dropout"});
  if (reuse == Reuse::kBaselineTimings) ignore({"link", "shrink"});
  if (ReusesTimings(reuse)) return values;
  if (!IsStale(StalenessOf(job))) ignore({"staleness"});
  if (GlobalBatchOf(job) == GlobalBatchOf(other))
    ignore({"batch-size", "global-batch-size", "accumulate"});
  // The seed of a synthetic graph chooses the graph, which may change.
  if (reuse == Reuse::kCheckpoint && values.IsGraph() && values.Is("data", kSyntheticData) &&
      TextOf(other, "data") == kSyntheticData) {
    ignore({"seed"});
  }
  return values;
}

// What a flag names, and the fingerprint of its content. Either may be empty.
struct Input {
  std::string_view path;
  std::string_view content;
};

std::optional<std::string> DifferentInput(std::string_view flag, Input earlier, Input now,
                                          Reuse reuse) {
  const auto is_file = [](Input input) {
    return !input.path.empty() && input.path != kSyntheticData;
  };
  const bool are_files = is_file(earlier) && is_file(now);
  if (are_files && !earlier.content.empty() && !now.content.empty()) {
    if (earlier.content == now.content) return std::nullopt;
    return absl::StrCat(flag, " ", earlier.path,
                        earlier.path == now.path
                            ? " before its content changed"
                            : absl::StrCat(", whose content differs from that of ", now.path));
  }
  // A checkpoint without a fingerprint must stay usable after its data has moved.
  if (earlier.path == now.path || (are_files && !ReusesTimings(reuse))) return std::nullopt;
  return Difference(flag, earlier.path, now.path);
}

}  // namespace

std::vector<std::string> DifferentSettings(const Job& earlier, const Job& now, Reuse reuse) {
  const SettingValues before = ComparedValues(earlier, now, reuse);
  const SettingValues after = ComparedValues(now, earlier, reuse);
  std::vector<std::string> differences;
  for (const Setting* setting : Settings().stored) {
    if (!TellsRunsApart(setting->identity, reuse)) continue;
    const std::string old_value = ComparedText(*setting, before);
    const std::string new_value = ComparedText(*setting, after);
    if (old_value == new_value) continue;
    differences.push_back(Difference(
        setting->name == kCommandFlag ? "the command" : absl::StrCat("--", setting->name),
        old_value, new_value));
    // Many defaults follow from the model, and would only bury this difference.
    if (setting->name == "model") return {differences.back()};
  }
  return differences;
}

std::vector<std::string> DifferentInputs(const Job& earlier, const v1::Inputs& earlier_inputs,
                                         const Job& now, const v1::Inputs& inputs, Reuse reuse) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view name, std::string_view before, std::string_view after) {
    if (auto difference = DifferentInput(absl::StrCat("--", name), {TextOf(earlier, name), before},
                                         {TextOf(now, name), after}, reuse)) {
      differences.push_back(*std::move(difference));
    }
  };
  // A graph model has no position in its data. It goes on with another graph, and warns.
  if (reuse != Reuse::kCheckpoint || ModelNameOf(now.workload) != GraphModel::kName)
    compare("data", earlier_inputs.data(), inputs.data());
  if (!ReusesTimings(reuse)) return differences;
  compare("profile", earlier_inputs.profile(), inputs.profile());
  compare("hostfile", earlier_inputs.hosts(), inputs.hosts());
  const auto& files = earlier_inputs.program_files();
  for (const auto& [path, checksum] :
       std::map<std::string, std::string>(files.begin(), files.end())) {
    const auto file = inputs.program_files().find(path);
    if (file == inputs.program_files().end() || file->second != checksum)
      differences.push_back(absl::StrCat(path, " before its content changed"));
  }
  return differences;
}

std::vector<std::string> DifferentMachine(const v1::Machine& earlier, const v1::Machine& now) {
  const auto describe = [](const v1::Machine& machine) {
    return absl::StrCat(Plural(machine.cores(), "core"), " of ", machine.cpu());
  };
  if (describe(earlier) != describe(now))
    return {Difference("another machine's CPUs:", describe(earlier), describe(now))};
  // A reboot keeps the host's name, and a new container keeps the boot's id.
  if (earlier.host().empty() || now.host().empty() || earlier.host() == now.host() ||
      earlier.boot_id() == now.boot_id()) {
    return {};
  }
  return {Difference("the host", earlier.host(), now.host())};
}

std::string JoinDifferences(const std::vector<std::string>& differences) {
  return absl::StrJoin(differences, ", and ");
}

absl::Status CheckSameTraining(const v1::Checkpoint& saved, const Job& job,
                               const v1::Inputs& inputs) {
  const auto refuse = [](const auto&... why) {
    return absl::FailedPreconditionError(absl::StrCat(why...));
  };
  const absl::StatusOr<Job> stored = FromProto(saved.job());
  if (!stored.ok()) return refuse(stored.status().message());
  const Job& earlier = *stored;
  const auto differences_for = [&](Reuse reuse) {
    std::vector<std::string> differences = DifferentSettings(earlier, job, reuse);
    if (ModelNameOf(earlier.workload) != ModelNameOf(job.workload)) return differences;
    for (std::string& input : DifferentInputs(earlier, saved.inputs(), job, inputs, reuse))
      differences.push_back(std::move(input));
    return differences;
  };
  if (const auto differences = differences_for(Reuse::kCheckpoint); !differences.empty()) {
    return refuse("it was trained with ", JoinDifferences(differences),
                  "; give the same, or another --out");
  }
  const SettingValues before = ValuesOf(earlier);
  const SettingValues after = ValuesOf(job);
  if (before.Get("layers") != after.Get("layers") ||
      (after.Number("layers") > 1 && before.Get("hidden") != after.Get("hidden"))) {
    return refuse("it was trained with --layers ", before.Number("layers"), " --hidden ",
                  before.Number("hidden"));
  }
  // Only fp16 has a loss scale.
  if (before.Is("precision", "fp16") != after.Is("precision", "fp16"))
    return refuse("a run cannot change to or from --precision fp16");
  // The steps that the checkpoint has taken would stand for another number of epochs.
  if (after.Has("epochs") && !after.IsGraph() && GlobalBatchOf(earlier) != GlobalBatchOf(job)) {
    return refuse("with --epochs a step must keep its size; give --global-batch-size ",
                  GlobalBatchOf(earlier), ", or --steps");
  }
  const int64_t steps = job.steps.value_or(0);
  if (saved.step() > steps) return refuse("it is beyond this job's ", steps, " steps");
  if (saved.step() < steps) return absl::OkStatus();
  const std::vector<std::string> differences = differences_for(Reuse::kFinalCheckpoint);
  if (differences.empty()) return absl::OkStatus();
  return refuse("it has taken all ", steps, " steps, and was trained with ",
                JoinDifferences(differences),
                "; give more --steps to go on with these flags, or another --out to start afresh");
}

}  // namespace gradsync
