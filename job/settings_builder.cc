#include "job/settings_builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "job/suggestions.h"
#include "proto/job.pb.h"

namespace gradsync {

SettingRow SettingRow::For(unsigned commands, std::string_view default_value, std::string_view help,
                           const std::optional<ValueType>& type) {
  table_->flags.push_back(
      {setting_, setting_->name, commands, type.value_or(setting_->type), default_value, help});
  if ((commands & kTrain) != 0) setting_->train_default = default_value;
  return *this;
}

SettingsTable SettingsBuilder::Finish() && {
  for (Setting& setting : table_.settings) {
    table_.by_name[setting.name] = &setting;
    setting.stored_field =
        v1::Job::descriptor()->FindFieldByName(absl::StrReplaceAll(setting.name, {{"-", "_"}}));
    if (setting.stored_field != nullptr) table_.stored.push_back(&setting);
    if (setting.BelongsTo<Output>()) SettingRow(table_, setting).Is(Identity::kIgnored).NoLabel();
    if (setting.axis) table_.swept.push_back(&setting);
  }
  std::ranges::sort(table_.stored, {}, [](const Setting* s) { return s->stored_field->index(); });
  std::ranges::sort(table_.swept, {}, [](const Setting* s) { return s->axis->position; });
  return std::move(table_);
}

ValueList Setting::Get(const Job& job) const {
  ValueList values;
  for (const Binding& binding : bindings) binding.get(job, type, values);
  return values;
}

bool Setting::Set(const Value& value, Job& job) const {
  return std::ranges::any_of(bindings, [&](const Binding& each) { return each.set(value, job); });
}

const Flag* FindFlag(std::string_view name, unsigned commands) {
  for (const Flag& flag : FlagsOf(commands)) {
    if (flag.name == name) return &flag;
  }
  return nullptr;
}

std::string ExplainUnknownFlag(std::string_view name, const CommandInfo& command,
                               std::string_view prefix) {
  std::vector<std::string_view> owners;
  for (const CommandInfo& other : kCommands) {
    if (FindFlag(name, other.command) != nullptr) owners.push_back(other.name);
  }
  if (!owners.empty()) return absl::StrCat("it belongs to ", absl::StrJoin(owners, ", "));
  std::vector<std::string_view> names;
  for (const Flag& flag : FlagsOf(command.command)) names.push_back(flag.name);
  if (Nearest(name, names).has_value()) return Suggest(name, names, prefix);
  return absl::StrCat("see gradsync ", command.name, " --help");
}

}  // namespace gradsync
