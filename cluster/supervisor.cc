#include "cluster/supervisor.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cluster/cores.h"
#include "cluster/locality.h"
#include "cluster/output_relay.h"
#include "cluster/programs.h"
#include "cluster/rank_variables.h"
#include "control/interfaces.h"
#include "control/member.h"
#include "control/stop_signals.h"
#include "control/ticker.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "runtime/join.h"
#include "runtime/layout_exchange.h"
#include "runtime/program_job.h"
#include "runtime/word.h"
#include "worker/rank.h"

namespace gradsync {
namespace {

absl::StatusOr<int> NumberFromMpirun(const char* name) {
  const char* text = std::getenv(name);
  int number = 0;
  if (text != nullptr && absl::SimpleAtoi(text, &number)) return number;
  return absl::FailedPreconditionError(absl::StrCat("mpirun did not set ", name));
}

absl::Status TakePlaceFromMpirun(v1::Launch& launch) {
  ASSIGN_OR_RETURN(const int rank, NumberFromMpirun("OMPI_COMM_WORLD_RANK"));
  ASSIGN_OR_RETURN(const int local_rank, NumberFromMpirun("OMPI_COMM_WORLD_LOCAL_RANK"));
  ASSIGN_OR_RETURN(const int local_size, NumberFromMpirun("OMPI_COMM_WORLD_LOCAL_SIZE"));
  launch.set_index(rank);
  launch.set_index_on_host(local_rank);
  launch.set_host_workers(local_size);
  return absl::OkStatus();
}

// The job's processes that share this machine's cores and GPUs.
struct Tenants {
  int workers;
  int servers;
  int own_index;  // Workers come first.
};

Tenants TenantsOf(const v1::Launch& launch) {
  const v1::Job& job = launch.assignment().job();
  if (job.link().empty())
    return {launch.host_workers(), launch.host_servers(), launch.index_on_host()};
  // All the lab's hosts are on this machine.
  return {job.workers(), OptionsOf(job).servers,
          launch.index() + (launch.server() ? job.workers() : 0)};
}

// This host's name for the interface that the job uses; empty if that is not known.
std::string InterfaceOfJob(const v1::Job& job, const Address& coordinator) {
  if (!job.interface().empty()) return FindInterface(job.interface()).value_or(Interface{}).name;
  if (IsLoopback(coordinator.host)) return "lo";
  // A host's own name may stand for loopback, which leads to no other host.
  const std::string name = InterfaceWith(LocalAddressToward(coordinator).value_or(""));
  return name == "lo" ? "" : name;
}

bool IsUserProgram(const v1::Launch& launch) {
  return !launch.server() && RunsProgram(launch.assignment().job());
}

ProcessSpec OwnProgram(const v1::Launch& launch) {
  const v1::Job& job = launch.assignment().job();
  const bool computes = !launch.server() && NeedsModels(launch.assignment());
  return {// The index is there for people who read `ps`.
          .arguments = {computes ? TorchProgramPath() : ProgramPath(), "internal",
                        launch.server() ? "server" : "worker", absl::StrCat(launch.index()),
                        ToWord(launch)},
          .environment = {{kLauncherVariable, launch.coordinator()},
                          {"RANK", absl::StrCat(launch.index())},
                          {"WORLD_SIZE", absl::StrCat(job.workers())},
                          {"OMP_NUM_THREADS", absl::StrCat(job.threads())}}};
}

ProcessSpec UserProgram(const v1::Launch& launch, const OutputPipe& output) {
  const v1::Job& job = launch.assignment().job();
  ProcessSpec program = OwnProgram(launch);
  program.arguments.assign(job.command().begin(), job.command().end());
  program.output_fd = output.write_fd();
  program.takes_its_group = true;
  program.environment[kAssignmentVariable] = ToWord(launch.assignment());
  program.environment["PWD"] = job.directory();
  return program;
}

// Gives `child` its cores, its GPU and its network on this machine.
void PlaceOnMachine(const v1::Launch& launch, const Address& coordinator, ProcessSpec& child) {
  const v1::Job& job = launch.assignment().job();
  const Tenants tenants = TenantsOf(launch);
  const std::string interface = InterfaceOfJob(job, coordinator);
  const bool may_use_gpus = job.device() != "cpu";
  Devices devices;
  // A program that is to stay on the CPU needs the GPUs hidden from it.
  if (tenants.workers > 0 && (may_use_gpus || IsUserProgram(launch)))
    devices.gpus = LocalitiesOfGpus();
  if (!launch.server()) {
    child.environment.merge(GpuVariables(
        job, {tenants.own_index, tenants.workers, static_cast<int>(devices.gpus.size())}));
  }
  if (IsUserProgram(launch)) child.environment.merge(NetworkVariables(job, interface));

  if (!may_use_gpus) devices.gpus.clear();
  const bool spans_machines =
      tenants.workers + tenants.servers < job.workers() + OptionsOf(job).servers;
  if (spans_machines && !interface.empty()) devices.network_card = LocalityOfInterface(interface);
  child.cpus = CpusFor(AllowedCores(), tenants.workers, job.threads(), tenants.servers,
                       tenants.own_index, devices);
}

// In pieces that a pipe keeps whole, so that the ranks' lines do not mix.
void Print(std::string_view lines) {
  if (!absl::ConsumeSuffix(&lines, "\n")) return;
  for (const std::string_view line : absl::StrSplit(lines, '\n'))
    std::cerr << absl::StrCat(line, "\n");
}

void ReportStopSignal(int signal, Member& member) {
  v1::ToCoordinator message;
  message.set_stop_signal(signal);
  member.Send(message);
}

// Passes on what the user's program prints until it ends, and gives the traceback of its failure.
std::string Relay(int rank, Process& program, OutputPipe& output, Member& member,
                  absl::Duration timeout) {
  OutputRelay relay(rank);
  const auto pass_on = [&](int milliseconds) {
    Print(relay.Feed(output.Read(absl::Milliseconds(milliseconds)), Now()));
  };
  while (!program.HasEnded()) pass_on(100);
  // The program may be a shell whose script has caught the same signal, and is yet to save.
  if (IsStopSignal(program.FatalSignal())) {
    ReportStopSignal(program.FatalSignal(), member);
    output.CloseWriteEnd();
    std::future<absl::Status> end = std::async(std::launch::async, &Member::WaitForEnd, &member);
    while (end.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) pass_on(0);
    const absl::Time deadline = Now() + timeout;
    while (member.health().ok() && output.HasWriters() && Now() < deadline) pass_on(100);
  }
  const ProcessExit exit = program.Wait();
  pass_on(0);
  if (exit.signal != 0) relay.DropTracebacks();
  std::string traceback = exit.code != 0 ? relay.TakeTraceback() : "";
  Print(relay.Finish());
  return traceback;
}

}  // namespace

absl::StatusOr<ProcessExit> Supervise(v1::Launch launch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Our child inherits this, whatever mpirun, ssh or srun made of the launcher's setting.
  std::signal(SIGHUP, launch.ignores_sighup() ? SIG_IGN : SIG_DFL);
  // SIGTERM from mpirun means that the job has failed, and not that someone wants it stopped.
  ExitOnSigtermFrom(getppid(), EXIT_FAILURE);
  CancelJobsOnSignal();
  if (!launch.has_index()) RETURN_IF_ERROR(TakePlaceFromMpirun(launch));
  ASSIGN_OR_RETURN(const Address coordinator, ParseAddress(launch.coordinator()));
  for (const auto& [name, value] : launch.environment()) setenv(name.c_str(), value.c_str(), 1);
  if (!launch.server() && launch.index() < launch.racks_size()) {
    setenv(kRackVariable, absl::StrCat(launch.racks(launch.index())).c_str(), 1);
  }
  ASSIGN_OR_RETURN(const Access access, Access::FromEnvironment());
  const absl::Duration timeout = OptionsOf(launch.assignment().job()).timeout;
  std::unique_ptr<OutputPipe> output;
  if (IsUserProgram(launch)) {
    const std::string& directory = launch.assignment().job().directory();
    if (chdir(directory.c_str()) != 0) return absl::ErrnoToStatus(errno, directory);
    ASSIGN_OR_RETURN(output, OutputPipe::Open());
  }
  ProcessSpec command = output ? UserProgram(launch, *output) : OwnProgram(launch);
  PlaceOnMachine(launch, coordinator, command);
  ASSIGN_OR_RETURN(const std::unique_ptr<Process> child, Process::Start(command));
  const absl::StatusOr<std::shared_ptr<Member>> joined =
      Member::Join({.coordinator = coordinator,
                    .access = access,
                    .timeout = timeout,
                    .server = launch.server(),
                    .index = launch.index(),
                    .supervised_pid = child->pid(),
                    .on_failure = [&](const absl::Status&) { child->Signal(SIGKILL); }});
  const bool unreachable =
      absl::IsUnavailable(joined.status()) || absl::IsDeadlineExceeded(joined.status());
  if (unreachable && !launch.address_advice().empty()) {
    return absl::UnavailableError(
        absl::StrCat(HostName(), " ", joined.status().message(), "; ", launch.address_advice()));
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<Member> member, joined);
  // Until the child has joined, it has no heartbeats to miss.
  const Ticker watch([&, stopped = absl::ZeroDuration()](absl::Duration elapsed) mutable {
    stopped = child->IsStopped() ? stopped + elapsed : absl::ZeroDuration();
    if (stopped <= timeout) return;
    member->Fail(
        absl::DeadlineExceededError("has been stopped for " + absl::FormatDuration(timeout)));
  });
  v1::ToCoordinator message;
  if (output)
    message.mutable_exit()->set_traceback(Relay(launch.index(), *child, *output, *member, timeout));
  const ProcessExit exit = child->Wait();
  if (IsStopSignal(exit.signal)) ReportStopSignal(exit.signal, *member);
  message.mutable_exit()->set_code(exit.code);
  message.mutable_exit()->set_signal(exit.signal);
  message.mutable_exit()->set_peak_rss_bytes(exit.peak_rss_bytes);
  member->Send(message);
  // Once we exit, mpirun kills the other ranks, which would muddle the evidence.
  member->WaitForEnd().IgnoreError();
  // How the user's program ended is for the coordinator to judge, and not for mpirun.
  return output ? ProcessExit{} : exit;
}

}  // namespace gradsync
