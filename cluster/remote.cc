#include "cluster/remote.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cluster/forwarded_variables.h"
#include "cluster/programs.h"
#include "cluster/slurm.h"
#include "control/address.h"
#include "control/interfaces.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

// The lines that give another shell this process's ForwardedVariables.
std::string ExportsForOtherHost() {
  std::map<std::string, std::string> own;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    own.insert(
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  }
  std::string script;
  for (const auto& [name, value] : ForwardedVariables(own))
    absl::StrAppend(&script, "export ", name, "=", ShellLine({value}), "\n");
  return script;
}

// The text is held in memory, so it leaves no file, and may be longer than a pipe holds.
absl::Status ReplaceStandardInput(std::string_view text) {
  const int fd = memfd_create("gradsync-input", 0);
  if (fd < 0 || pwrite(fd, text.data(), text.size(), 0) != std::ssize(text) ||
      dup2(fd, STDIN_FILENO) < 0) {
    return absl::ErrnoToStatus(errno, "cannot prepare the input of ssh");
  }
  if (fd != STDIN_FILENO) close(fd);
  return absl::OkStatus();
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
  std::vector<std::string> command = {ProgramPath(), "internal", "enter",
                                      absl::StrCat(route.lab_keeper), host};
  if (route.kind == Route::kSsh) command = {ProgramPath(), "internal", "ssh", host};
  if (route.kind == Route::kSrun) command = SrunPrefix(host);
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

absl::StatusOr<std::vector<std::string>> PrepareSsh(const std::string& host,
                                                    std::span<const std::string> arguments) {
  RETURN_IF_ERROR(ReplaceStandardInput(ExportsForOtherHost()));
  std::vector<std::string> there = {
      "sh", "-c", absl::StrCat(kIgnoreStopSignals, R"sh(eval "$(cat)"; exec "$@")sh"), "sh"};
  there.insert(there.end(), arguments.begin(), arguments.end());
  const char* custom = std::getenv("GRADSYNC_SSH");
  // Without BatchMode, a password prompt would hang the job.
  std::vector<std::string> command =
      absl::StrSplit(custom && *custom ? custom : "ssh -o BatchMode=yes -o ConnectTimeout=10", ' ',
                     absl::SkipEmpty());
  command.insert(command.end(), {host, "exec " + ShellLine(there)});
  return command;
}

}  // namespace gradsync
