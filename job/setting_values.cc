#include "job/setting_values.h"

#include <algorithm>
#include <utility>

#include "job/workload.h"

namespace gradsync {
namespace {

// Returns a job with the parts that the values call for, and nothing set in them.
Job EmptyJobFor(const SettingValues& values, bool is_prediction) {
  Job job;
  if (values.Has(kCommandFlag)) {
    job.workload = UserProgram{};
  } else if (values.Has("profile")) {
    job.workload = Replay{};
  } else if (values.Has("sizes")) {
    job.workload = Bench{};
  } else if (values.IsGraph()) {
    job.workload = GraphModel{};
  }
  if (values.Has("hostfile")) job.placement = RealHosts{};
  for (const auto& [name, list] : values.by_name) {
    const Setting& setting = SettingNamed(name);
    // Every stored job has a shrink, wherever it ran.
    if (setting.BelongsTo<NetworkLayout>() && name != "shrink") job.placement = Lab{};
    is_prediction |= setting.BelongsTo<SimulatedCluster>();
  }
  if (is_prediction) job.placement = SimulatedCluster{};
  return job;
}

}  // namespace

const ValueList& SettingValues::Get(std::string_view name) const {
  static const auto& none = *new ValueList;
  const auto found = by_name.find(SettingNamed(name).name);
  return found == by_name.end() ? none : found->second;
}

bool SettingValues::Is(std::string_view name, std::string_view choice) const {
  return std::ranges::count(Get(name), Value(std::string(choice))) > 0;
}

double SettingValues::Number(std::string_view name) const {
  double most = 0;
  for (const Value& value : Get(name)) most = std::max(most, NumberOf(value));
  return most;
}

bool SettingValues::HasOtherThan(std::string_view name,
                                 std::initializer_list<std::string_view> usual) const {
  return std::ranges::any_of(Get(name), [&](const Value& value) {
    return std::ranges::count(usual, FormatValue(value)) == 0;
  });
}

SettingValues ValuesOf(const Job& job) {
  SettingValues values;
  for (const Setting* setting : Settings().stored) {
    if (ValueList list = setting->Get(job); !list.empty())
      values.by_name[setting->name] = std::move(list);
  }
  return values;
}

SettingValues ValuesOf(const Sweep& sweep) {
  SettingValues values = ValuesOf(sweep.base);
  for (const Setting* setting : Settings().swept) {
    ValueList& choices = values.by_name[setting->name];
    choices.clear();
    setting->axis->get(sweep, setting->type, choices);
    if (choices.empty()) values.by_name.erase(setting->name);
  }
  return values;
}

Job JobFromValues(const SettingValues& values) {
  Job job = EmptyJobFor(values, /*is_prediction=*/false);
  // The mode comes before the settings of one mode.
  for (const Setting* setting : Settings().stored) {
    const auto found = values.by_name.find(setting->name);
    if (found == values.by_name.end()) continue;
    for (const Value& value : found->second) setting->Set(value, job);
  }
  return job;
}

Sweep SweepFromValues(const SettingValues& values, bool is_prediction) {
  Sweep sweep = {EmptyJobFor(values, is_prediction)};
  for (const Setting* setting : Settings().stored) {
    for (const Value& value : values.Get(setting->name)) {
      if (setting->axis) {
        setting->axis->add(value, sweep);
      } else {
        setting->Set(value, sweep.base);
      }
    }
  }
  return sweep;
}

ValueList DefaultOf(const Setting& setting, bool for_graph) {
  const std::string_view text =
      for_graph && !setting.graph_default.empty() ? setting.graph_default : setting.train_default;
  if (text.empty()) return {};
  return {setting.type.read(std::string(text), {}).value()};
}

std::string TextOf(const Job& job, std::string_view name) {
  return FormatValues(SettingNamed(name).Get(job));
}

}  // namespace gradsync
