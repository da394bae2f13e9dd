#include "cluster/user_program.h"

#include <netinet/in.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cluster/programs.h"
#include "control/socket.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool IsExecutable(const fs::path& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) && access(file.c_str(), X_OK) == 0;
}

}  // namespace

absl::StatusOr<std::string> FindUserProgram(const v1::Job& job) {
  const fs::path folder = job.directory();
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--directory: ", job.directory(), " is not a folder"));
  }
  const std::string& name = job.command(0);
  if (absl::StrContains(name, '/')) {
    if (IsExecutable(folder / name)) return (folder / name).string();
  } else {
    const std::string path = Variable("PATH");
    for (const std::string_view entry : absl::StrSplit(path, ':')) {
      if (IsExecutable(folder / entry / name)) return (folder / entry / name).string();
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot run '", name,
      "': ", absl::StrContains(name, '/') ? "it is not an executable file" : "it is not on PATH",
      absl::StrContains(name, ' ') ? "; give each of a command's words by itself"
      : name.ends_with(".py")      ? "; put python before it"
                                   : ""));
}

absl::Status AddProgramVariables(const std::string& first_host, v1::Launch& launch) {
  auto& variables = *launch.mutable_environment();
  for (const char* name : {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "MASTER_PORT"}) {
    if (const std::string value = Variable(name); !value.empty()) variables[name] = value;
  }
  if (const std::string own = PythonFolder(); !own.empty()) {
    std::string& path = variables["PYTHONPATH"];
    path = path.empty() ? own : absl::StrCat(own, ":", path);
  }
  // Its output goes to a pipe, and it may be ended at any moment.
  variables["PYTHONUNBUFFERED"] = "1";
  variables["MASTER_ADDR"] = first_host;
  if (!variables.contains("MASTER_PORT")) {
    // Free here, and so most likely on another host too.
    ASSIGN_OR_RETURN(const Socket probe, Socket::Listen({.ip = INADDR_LOOPBACK}));
    variables["MASTER_PORT"] = absl::StrCat(probe.local().port);
  }
  return absl::OkStatus();
}

}  // namespace gradsync
