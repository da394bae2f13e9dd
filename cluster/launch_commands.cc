#include "cluster/launch_commands.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/environment.h"
#include "base/shell.h"
#include "cluster/lab_network.h"
#include "cluster/programs.h"
#include "control/access.h"
#include "runtime/argument.h"
#include "transport/mpi_world.h"

namespace gradsync {
namespace {

std::vector<std::string> Supervised(const v1::Launch& launch) {
  return {ProgramPath(), "internal", "supervise", EncodeAsArgument(launch)};
}

// Names that depend on the runtime beneath mpirun, which is ORTE in Open MPI 4, and PRRTE in 5.
struct MpirunDialect {
  const char* set_parameter;
  const char* runtime;
  const char* daemon;
  const char* remote_shell;
};

LaunchCommand UnderMpirun(const Mpirun& mpirun, const Job& job, const v1::Launch& launch,
                          const std::vector<HostShare>& shares, const HostAccess& via) {
  std::vector<std::string> slots(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    const std::string& host = shares[i].host;
    slots[i] = absl::StrCat(via.IsHere(host) ? "localhost" : host, ":", shares[i].workers.size());
  }
  ProcessSpec command{.arguments = {mpirun.installation.mpirun, "-n", absl::StrCat(job.workers),
                                    "--host", absl::StrJoin(slots, ","), "--map-by", "slot",
                                    // The supervisors pin.
                                    "--bind-to", "none"}};
  const MpirunDialect dialect = mpirun.major_version == 4
                                    ? MpirunDialect{"--mca", "orte", "orted", "rsh"}
                                    : MpirunDialect{"--prtemca", "prte", "prted", "ssh"};
  const auto set = [&](const std::string& name, const std::string& value) {
    command.arguments.insert(command.arguments.end(), {dialect.set_parameter, name, value});
  };
  const std::string runtime = dialect.runtime;
  const std::string plm = absl::StrCat("plm_", dialect.remote_shell);
  // We choose the hosts and how to reach them, even inside a Slurm allocation.
  set("ras", "^slurm");
  set("plm", dialect.remote_shell);
  // mpirun reaches each host directly, through our agent, by the name that we gave it.
  set(plm + "_agent", "gradsync internal agent " + via.Name());
  set(runtime + "_launch_agent", absl::StrCat("shielded ", dialect.daemon));  // See BecomeAgent.
  set(plm + "_no_tree_spawn", "1");
  // The agent carries our variables. mpirun would put them in a shell command, unescaped, and for
  // some it does so anyway: see ParseDaemonCommand.
  set(plm + "_pass_environ_mca_params", "0");
  set(runtime + "_keep_fqdn_hostnames", "1");
  if (via.kind == HostAccess::kSrun) {
    // A step ends when its task does, so mpirun's daemons may not detach. Each then counts as a
    // launch in progress for as long as it runs.
    set(runtime + "_leave_session_attached", "1");
    set(plm + "_num_concurrent", absl::StrCat(shares.size() + 1));
  }
  if (TraitsOf(job.workload).has_own_loop) set(runtime + "_allowed_exit_without_sync", "1");
  const bool in_lab = via.kind == HostAccess::kLab;
  // Inside the lab's user namespace, every user is root.
  if (geteuid() == 0 || in_lab) command.arguments.emplace_back("--allow-run-as-root");
  for (std::string& word : Supervised(launch)) command.arguments.push_back(std::move(word));
  const auto is_here = [&](const HostShare& share) { return via.IsHere(share.host); };
  if (std::ranges::all_of(shares, is_here)) KeepMpirunOnLoopback(command);
  HideAnotherMpi(mpirun.installation.prefix, command);
  if (shares.size() == 1 || in_lab || job.communication.transport == Transport::kTcp) {
    command.environment.insert(kWithoutRdma);
  }
  // These override the user's settings, which are meant for real hosts.
  if (in_lab) command.environment.insert({{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "tcp,self"}});
  if (in_lab) command.arguments = OnHost(via, kLabSwitch, command.arguments);
  // The agent is found on PATH because mpirun would split a path with spaces.
  const char* path = std::getenv("PATH");
  command.environment["PATH"] =
      absl::StrCat(std::filesystem::path(ProgramPath()).parent_path().string(), ":",
                   path != nullptr ? path : "/usr/bin:/bin");
  // Unlike SIGKILL, this lets mpirun remove its files if the launcher dies.
  command.orphan_signal = kQuitSignal;
  return {"mpirun", command};
}

std::vector<LaunchCommand> Supervisors(v1::Launch launch, const std::vector<HostShare>& shares,
                                       const HostAccess& via) {
  std::vector<LaunchCommand> commands;
  for (const HostShare& share : shares) {
    launch.set_host_workers(static_cast<int>(share.workers.size()));
    launch.set_host_servers(static_cast<int>(share.servers.size()));
    // An ssh server drops connections when more than ten start at once, and each step is work for
    // Slurm's controller. So a remote host gets just one command.
    const bool remote = via.kind != HostAccess::kLab && !via.IsHere(share.host);
    std::string script;
    int index_on_host = 0;
    for (const bool server : {false, true}) {
      for (const int index : server ? share.servers : share.workers) {
        launch.set_server(server);
        launch.set_index(index);
        launch.set_index_on_host(index_on_host++);
        if (remote) {
          absl::StrAppend(&script, ShellLine(Supervised(launch)), " & ");
          continue;
        }
        commands.push_back({absl::StrCat(server ? "server " : "worker ", index, " on ", share.host),
                            {.arguments = OnHost(via, share.host, Supervised(launch))}});
      }
    }
    if (remote) {
      commands.push_back({absl::StrCat(via.Name(), " to ", share.host),
                          {.arguments = OnHost(via, share.host, {"sh", "-c", script + "wait"})}});
    }
  }
  return commands;
}

}  // namespace

std::vector<LaunchCommand> LaunchCommandsOf(const Job& job, v1::Launch launch,
                                            const std::string& token,
                                            const std::vector<HostShare>& shares,
                                            const HostAccess& via,
                                            const std::optional<Mpirun>& mpirun) {
  for (const char* variable : kTlsVariables) {
    const std::string file = EnvironmentVariable(variable);
    if (file.empty()) continue;
    (*launch.mutable_environment())[variable] = std::filesystem::absolute(file);
  }
  std::vector<LaunchCommand> commands =
      mpirun ? std::vector{UnderMpirun(*mpirun, job, launch, shares, via)}
             : Supervisors(launch, shares, via);
  for (LaunchCommand& each : commands) each.process.environment[kLaunchTokenVariable] = token;
  return commands;
}

}  // namespace gradsync
