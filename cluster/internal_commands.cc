#include "cluster/internal_commands.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <iostream>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cluster/host_check.h"
#include "cluster/lab_network.h"
#include "cluster/partitioner.h"
#include "cluster/process.h"
#include "cluster/programs.h"
#include "cluster/remote.h"
#include "cluster/supervisor.h"
#include "control/stop_signals.h"
#include "core/status_macros.h"
#include "runtime/server.h"
#include "runtime/word.h"
#include "worker/rank.h"

namespace gradsync {
namespace {

// Returns only if it fails.
absl::Status Become(const std::vector<std::string>& command) {
  execvp(command.front().c_str(), CStrings(command).data());
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot start ", command.front()));
}

// What mpirun calls in place of ssh: a host, then the words of a shell command. That command starts
// mpirun's daemon through `shielded`, which must come last, since a shell may unblock signals.
absl::Status BecomeAgent(const Route& route, const std::string& host,
                         std::span<const std::string> words) {
  // Open MPI 4's daemon exits unless it too finds the agent on PATH, although it never calls it.
  const std::string folder = std::filesystem::path(ProgramPath()).parent_path();
  const std::string script =
      absl::StrCat("shielded() { export PATH=\"$PATH\":", ShellLine({folder}), "; exec ",
                   ShellLine({ProgramPath(), "internal", "shielded"}), " \"$@\"; }; ",
                   absl::StrJoin(words, " "));
  return Become(OnHost(route, host, {"sh", "-c", script}));
}

absl::StatusOr<int> Run(std::span<const std::string> arguments,
                        const WorkloadFactory& make_workload) {
  const std::string command = arguments.size() >= 2 ? arguments.front() : "";
  v1::Job job;
  v1::Launch launch;
  if (command == "worker" || command == "server") CancelJobsOnSignal();
  if (command == "agent" || command == "shielded") ShieldFromStopSignals();
  if (command == "shielded") return Become({arguments.begin() + 1, arguments.end()});
  if (command == "ssh") {
    ASSIGN_OR_RETURN(const auto ssh, PrepareSsh(arguments[1], arguments.subspan(2)));
    return Become(ssh);
  }
  if (command == "lab") {
    if (const auto shape = LabShape::FromWords(arguments.subspan(1))) return KeepLab(*shape);
  }
  if (int keeper = 0;
      command == "enter" && arguments.size() >= 4 && absl::SimpleAtoi(arguments[1], &keeper)) {
    return EnterLab(keeper, arguments[2], {arguments.begin() + 3, arguments.end()});
  }
  if (command == "agent" && arguments.size() >= 3) {
    if (const std::optional<Route> route = Route::FromName(arguments[1])) {
      return BecomeAgent(*route, arguments[2], arguments.subspan(3));
    }
  }
  if (command == "inspect" && FromWord(arguments.back(), job)) {
    RETURN_IF_ERROR(PrintHostFacts(job, /*mpirun=*/arguments[1]));
    return 0;
  }
  if (command == "partition" && FromWord(arguments.back(), job)) {
    RunPartitioner(job);
    return 0;
  }
  if (command == "supervise" && FromWord(arguments.back(), launch)) {
    ASSIGN_OR_RETURN(const ProcessExit exit, Supervise(launch));
    return exit.ok() ? 0 : 1;
  }
  if (command == "server" && FromWord(arguments.back(), launch)) {
    RETURN_IF_ERROR(RunServer({.coordinator = launch.coordinator(),
                               .interface = launch.assignment().job().interface(),
                               .index = launch.index()}));
    return 0;
  }
  if (command == "worker" && FromWord(arguments.back(), launch)) {
    // The launcher tells the user.
    const auto leave_quietly = [](const absl::Status&) { _exit(1); };
    RETURN_IF_ERROR(
        RunRank(launch.assignment(), make_workload, {.on_failure = leave_quietly}).status());
    return 0;
  }
  return absl::InvalidArgumentError("'gradsync internal' is for gradsync's own use");
}

}  // namespace

int RunInternalCommand(std::span<const std::string> arguments,
                       const WorkloadFactory& make_workload) {
  const absl::StatusOr<int> status = Run(arguments, make_workload);
  if (!status.ok()) std::cerr << absl::StrCat(status.status().message(), "\n");
  return status.value_or(1);
}

}  // namespace gradsync
