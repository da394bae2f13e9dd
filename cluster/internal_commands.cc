#include "cluster/internal_commands.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/shell.h"
#include "base/status_macros.h"
#include "base/stop_signals.h"
#include "cluster/host_check.h"
#include "cluster/lab_network.h"
#include "cluster/mpirun.h"
#include "cluster/partitioner.h"
#include "cluster/process.h"
#include "cluster/programs.h"
#include "cluster/remote.h"
#include "cluster/supervisor.h"
#include "job/stored_job.h"
#include "runtime/argument.h"
#include "runtime/server.h"
#include "worker/rank.h"

namespace gradsync {
namespace {

// Replaces this process with `command`. Returns only if that fails.
absl::Status Become(const std::vector<std::string>& command) {
  execvp(command.front().c_str(), CStrings(command).data());
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot start ", command.front()));
}

// mpirun calls this agent in place of ssh, with a host and the words of a shell command that starts
// its daemon there. That command calls `shielded`, which blocks the stop signals. It must be the
// last program before the daemon, because a shell may unblock signals.
absl::Status BecomeAgent(const HostAccess& via, const std::string& host,
                         std::span<const std::string> words) {
  const DaemonCommand daemon = ParseDaemonCommand(words);
  for (const auto& [name, value] : daemon.variables) setenv(name.c_str(), value.c_str(), 1);
  // Open MPI 4's daemon exits unless it too finds the agent on PATH, although it never calls it.
  const std::string folder = std::filesystem::path(ProgramPath()).parent_path();
  const std::string script =
      absl::StrCat("shielded() { export PATH=\"$PATH\":", ShellLine({folder}), "; exec ",
                   ShellLine({ProgramPath(), "internal", "shielded"}), " \"$@\"; }; ", daemon.line);
  return Become(OnHost(via, host, {"sh", "-c", script}));
}

absl::StatusOr<int> Run(std::span<const std::string> arguments,
                        const TrainerFactory& make_trainer) {
  const std::string command = arguments.size() >= 2 ? arguments.front() : "";
  v1::Launch launch;
  if (command == "worker" || command == "server") CancelJobsOnSignal();
  if (command == "agent" || command == "shielded") ShieldFromStopSignals();
  if (command == "shielded") return Become({arguments.begin() + 1, arguments.end()});
  if (command == "ssh") {
    ASSIGN_OR_RETURN(const auto ssh, PrepareSsh(arguments[1], arguments.subspan(2)));
    return Become(ssh);
  }
  if (command == "lab") {
    if (const auto shape = LabShape::FromArguments(arguments.subspan(1))) return KeepLab(*shape);
  }
  if (int keeper = 0;
      command == "enter" && arguments.size() >= 4 && absl::SimpleAtoi(arguments[1], &keeper)) {
    return EnterLab(keeper, arguments[2], {arguments.begin() + 3, arguments.end()});
  }
  if (command == "agent" && arguments.size() >= 3) {
    if (const std::optional<HostAccess> via = HostAccess::FromName(arguments[1])) {
      return BecomeAgent(*via, arguments[2], arguments.subspan(3));
    }
  }
  if (command == "inspect" && arguments.size() >= 3) {
    RETURN_IF_ERROR(PrintHostFacts(arguments[1], arguments[2], arguments.back()));
    return 0;
  }
  if (v1::PartitionRequest request;
      command == "partition" && DecodeArgument(arguments.back(), request)) {
    RunPartitioner(request);
    return 0;
  }
  if (command == "supervise" && DecodeArgument(arguments.back(), launch)) {
    ASSIGN_OR_RETURN(const ProcessExit exit, Supervise(launch));
    return exit.ok() ? 0 : 1;
  }
  if ((command == "server" || command == "worker") && DecodeArgument(arguments.back(), launch)) {
    ASSIGN_OR_RETURN(const Assignment assignment, FromProto(launch.assignment()));
    if (command == "server") {
      RETURN_IF_ERROR(RunServer({.coordinator = launch.coordinator(),
                                 .interface = assignment.job.communication.interface,
                                 .index = launch.index()}));
      return 0;
    }
    // The launcher reports the failure to the user.
    const auto leave_quietly = [](const absl::Status&) { _exit(1); };
    RETURN_IF_ERROR(RunRank(assignment, make_trainer, {.on_failure = leave_quietly}).status());
    return 0;
  }
  return InvalidArgument("'gradsync internal' is for gradsync's own use");
}

}  // namespace

int RunInternalCommand(std::span<const std::string> arguments, const TrainerFactory& make_trainer) {
  const absl::StatusOr<int> status = Run(arguments, make_trainer);
  if (!status.ok()) std::cerr << absl::StrCat(status.status().message(), "\n");
  return status.value_or(1);
}

}  // namespace gradsync
