#include "cluster/remote.h"

#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cluster/programs.h"
#include "cluster/slurm.h"
#include "control/access.h"
#include "control/address.h"
#include "control/interfaces.h"

namespace gradsync {
namespace {

std::vector<std::string> BySsh(const std::string& host, const std::vector<std::string>& arguments) {
  const char* custom = std::getenv("GRADSYNC_SSH");
  // Without BatchMode, a password prompt would hang the job.
  const std::vector<std::string> ssh =
      absl::StrSplit(custom && *custom ? custom : "ssh -o BatchMode=yes -o ConnectTimeout=10", ' ',
                     absl::SkipEmpty());
  // ssh passes no variable on, and anyone can read a command line. So the token goes as input.
  const std::string_view token = kLaunchTokenVariable;
  std::vector<std::string> command = {"sh", "-c",
                                      absl::StrCat("exec \"$@\" <<END\n$", token, "\nEND"), "sh"};
  std::vector<std::string> there = {
      "sh", "-c",
      absl::StrCat(kIgnoreStopSignals, "read -r ", token, "; export ", token, "; exec \"$@\""),
      "sh"};
  there.insert(there.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), ssh.begin(), ssh.end());
  command.insert(command.end(), {host, "exec " + ShellLine(there)});
  return command;
}

}  // namespace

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

bool Route::IsHere(std::string_view host) const {
  return kind != kLab && (kind == kSrun ? IsThisNode(host) : IsThisHost(host));
}

std::string Route::Name() const {
  if (kind == kLab) return absl::StrCat("lab", lab_keeper);
  return kind == kSrun ? "srun" : "ssh";
}

std::optional<Route> Route::FromName(std::string_view name) {
  if (name == "ssh") return Route{kSsh};
  if (name == "srun") return Route{kSrun};
  Route lab{kLab};
  if (absl::ConsumePrefix(&name, "lab") && absl::SimpleAtoi(name, &lab.lab_keeper)) return lab;
  return std::nullopt;
}

std::vector<std::string> OnHost(const Route& route, const std::string& host,
                                std::vector<std::string> arguments) {
  if (route.IsHere(host)) return arguments;
  if (route.kind == Route::kSsh) return BySsh(host, arguments);
  std::vector<std::string> command = {ProgramPath(), "internal", "enter",
                                      absl::StrCat(route.lab_keeper), host};
  if (route.kind == Route::kSrun) command = SrunPrefix(host);
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

}  // namespace gradsync
