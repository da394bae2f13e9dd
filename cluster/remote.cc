#include "cluster/remote.h"

#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cluster/programs.h"
#include "control/address.h"

namespace gradsync {

bool IsThisHost(std::string_view host) {
  const std::string name = HostName();
  return !InterfaceWith(std::string(host)).empty() || absl::EqualsIgnoreCase(host, "localhost") ||
         absl::EqualsIgnoreCase(host, name) ||
         absl::EqualsIgnoreCase(host, name.substr(0, name.find('.')));
}

std::string ShellLine(const std::vector<std::string>& words) {
  return absl::StrJoin(words, " ", [](std::string* line, const std::string& word) {
    absl::StrAppend(line, "'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
  });
}

std::vector<std::string> OnHost(const std::string& host, std::vector<std::string> arguments,
                                pid_t lab_keeper) {
  if (lab_keeper != 0) {
    arguments.insert(arguments.begin(),
                     {ProgramPath(), "internal", "enter", absl::StrCat(lab_keeper), host});
    return arguments;
  }
  if (IsThisHost(host)) return arguments;
  const char* custom = std::getenv("GRADSYNC_SSH");
  // Without BatchMode, a password prompt would hang the job.
  std::vector<std::string> command =
      absl::StrSplit(custom && *custom ? custom : "ssh -o BatchMode=yes -o ConnectTimeout=10", ' ',
                     absl::SkipEmpty());
  command.push_back(host);
  command.push_back("exec " + ShellLine(arguments));
  return command;
}

}  // namespace gradsync
