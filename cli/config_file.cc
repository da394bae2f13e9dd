#include "cli/config_file.h"

#include <filesystem>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/status_macros.h"
#include "core/text_file.h"
#include "yaml-cpp/yaml.h"

namespace gradsync {
namespace {

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<std::vector<std::string>> ValuesOf(const YAML::Node& node,
                                                  const std::string& origin) {
  std::vector<std::string> values;
  if (node.IsMap()) return Refuse(origin, " takes a value, not a mapping");
  if (node.IsScalar() && !node.Scalar().empty()) values.push_back(node.Scalar());
  for (const YAML::Node& item : node) {
    if (!item.IsScalar()) return Refuse(origin, " has a list with more than plain values");
    values.push_back(item.Scalar());
  }
  return values;
}

absl::StatusOr<std::vector<Setting>> SettingsOf(const YAML::Node& root, const std::string& path,
                                                const CommandInfo& command) {
  if (!root.IsMap() && !root.IsNull()) {
    return Refuse(path, ": expected flag names with values, such as 'workers: 2'");
  }
  std::vector<Setting> settings;
  std::set<std::string> seen;
  for (const auto& entry : root) {
    const std::string& key = entry.first.Scalar();
    const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"_", "-"}});
    const std::string origin = absl::StrCat(path, ":", entry.first.Mark().line + 1, ": ", key);
    if (name == "config") return Refuse(origin, " cannot be set from a file");
    if (name == "format" || name == "runs") {
      return Refuse(origin, " belongs to a result document; give one run's config instead");
    }
    if (FindFlag(name, ~0U) == nullptr) {
      return Refuse(origin, " is not a key; ", ExplainUnknownFlag(name, command, ""));
    }
    if (!seen.insert(name).second) return Refuse(origin, " is set twice");
    ASSIGN_OR_RETURN(std::vector<std::string> values, ValuesOf(entry.second, origin));
    const Flag* flag = FindFlag(name, command.command);
    // A result document writes the epochs that were not given as 0.
    const bool is_unset = values.empty() || (name == "epochs" && values[0] == "0");
    if (flag == nullptr || is_unset) continue;
    settings.push_back(
        {flag, std::move(values), origin, std::filesystem::path(path).parent_path()});
  }
  return settings;
}

}  // namespace

absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::string& path,
                                                    const CommandInfo& command) {
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) return Refuse("--config: ", text.status().message());
  try {
    return SettingsOf(YAML::Load(*text), path, command);
  } catch (const YAML::Exception& error) {
    return Refuse(path, ":", error.mark.line + 1, ": neither YAML nor JSON: ", error.msg);
  }
}

}  // namespace gradsync
