#include "cluster/remote.h"

#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "control/address.h"

namespace gradsync {

bool IsThisHost(std::string_view host) {
  const std::string name = HostName();
  return host == kLoopback || absl::EqualsIgnoreCase(host, "localhost") ||
         absl::EqualsIgnoreCase(host, name) ||
         absl::EqualsIgnoreCase(host, name.substr(0, name.find('.')));
}

std::string ShellQuote(std::string_view word) {
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

std::vector<std::string> OnHost(const std::string& host, std::vector<std::string> arguments) {
  if (IsThisHost(host)) return arguments;
  const char* custom = std::getenv("GRADSYNC_SSH");
  // Without BatchMode, a password prompt would hang the job.
  std::vector<std::string> command =
      absl::StrSplit(custom && *custom ? custom : "ssh -o BatchMode=yes -o ConnectTimeout=10", ' ',
                     absl::SkipEmpty());
  command.push_back(host);
  std::string& line = command.emplace_back("exec");
  for (const std::string& argument : arguments) absl::StrAppend(&line, " ", ShellQuote(argument));
  return command;
}

}  // namespace gradsync
