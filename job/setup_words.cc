#include "job/setup_words.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "job/setting_values.h"
#include "job/settings.h"
#include "job/values.h"
#include "job/workload.h"

namespace gradsync {
namespace {

// The words of these settings come first. Stored series have this order, so it must not change.
constexpr auto kLeadingSettings = std::to_array<std::string_view>({"step-time",
                                                                   "nodes",
                                                                   "layers",
                                                                   "hidden",
                                                                   "partition",
                                                                   "pipeline",
                                                                   "global-batch-size",
                                                                   "batch-size",
                                                                   "accumulate",
                                                                   "device",
                                                                   "precision",
                                                                   "compression",
                                                                   "staleness",
                                                                   "workers-per-host",
                                                                   "hosts-per-rack",
                                                                   "uplink",
                                                                   "straggler",
                                                                   "jitter",
                                                                   "threads",
                                                                   "deterministic",
                                                                   "hostfile",
                                                                   "transport"});

void AddSetupWord(const Setting& setting, const SettingValues& values,
                  std::vector<std::string>& words) {
  if (!setting.label || !values.Has(setting.name)) return;
  const SetupLabel& label = *setting.label;
  const ValueList& given = values.Get(setting.name);
  const std::string text =
      setting.name == "jitter" ? absl::StrCat(NumberOf(given[0])) : FormatValues(given, "-");
  // A program has no default batch size.
  const bool always = label.always || (setting.name == "batch-size" && values.Has(kCommandFlag));
  const bool is_graph = values.Is("model", GraphModel::kName);
  if (!always && (text == label.usual || given == DefaultOf(setting, is_graph))) return;
  words.push_back(label.format.empty() ? absl::StrCat(setting.name, "-", text)
                                       : absl::Substitute(label.format, text));
}

}  // namespace

std::vector<std::string> SetupWords(const Job& job) {
  SettingValues values = ValuesOf(job);
  // These follow from other settings.
  if (values.Has("profile") || values.Has("global-batch-size")) values.by_name.erase("batch-size");
  if (values.Has("link")) values.by_name.erase("transport");
  std::vector<std::string> words;
  for (const std::string_view name : kLeadingSettings) {
    AddSetupWord(SettingNamed(name), values, words);
    if (name == "accumulate" && values.Has("clip-norm")) words.emplace_back("clipped");
  }
  for (const Setting* setting : Settings().stored) {
    if (std::ranges::count(kLeadingSettings, setting->name) == 0)
      AddSetupWord(*setting, values, words);
  }
  return words;
}

}  // namespace gradsync
