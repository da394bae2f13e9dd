#include "cluster/job_commands.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cluster/lab_network.h"
#include "cluster/mpirun_isolation.h"
#include "cluster/programs.h"
#include "control/access.h"
#include "proto/launch.pb.h"
#include "runtime/job_options.h"
#include "runtime/word.h"
#include "transport/mpi_world.h"

namespace gradsync {
namespace {

std::vector<std::string> Supervised(const v1::Launch& launch) {
  return {ProgramPath(), "internal", "supervise", ToWord(launch)};
}

// What the runtime beneath mpirun calls things: ORTE in Open MPI 4, and PRRTE in 5.
struct MpirunDialect {
  const char* set_parameter;
  const char* runtime;
  const char* daemon;
  const char* remote_shell;
};

Starter UnderMpirun(const Mpirun& mpirun, const v1::Launch& launch,
                    const std::vector<HostShare>& shares, const Route& route) {
  const v1::Job& job = launch.assignment().job();
  std::vector<std::string> slots(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    const std::string& host = shares[i].host;
    slots[i] = absl::StrCat(route.IsHere(host) ? "localhost" : host, ":", shares[i].workers.size());
  }
  ProcessSpec command{.arguments = {mpirun.installation.mpirun, "-n", absl::StrCat(job.workers()),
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
  // The hosts are ours to choose and to reach, even inside a Slurm allocation.
  set("ras", "^slurm");
  set("plm", dialect.remote_shell);
  // mpirun reaches every host from here, by our way of doing so, under the name that we gave.
  set(plm + "_agent", "gradsync internal agent " + route.Name());
  set(runtime + "_launch_agent", absl::StrCat("shielded ", dialect.daemon));  // See the agent.
  set(plm + "_no_tree_spawn", "1");
  // The agent carries our variables. mpirun would put them in a shell command, unescaped.
  set(plm + "_pass_environ_mca_params", "0");
  set(runtime + "_keep_fqdn_hostnames", "1");
  if (route.kind == Route::kSrun) {
    // A step ends when its task does, so mpirun's daemons may not detach. Each then counts as a
    // launch in progress for as long as it runs.
    set(runtime + "_leave_session_attached", "1");
    set(plm + "_num_concurrent", absl::StrCat(shares.size() + 1));
  }
  if (RunsProgram(job)) set(runtime + "_allowed_exit_without_sync", "1");
  const bool in_lab = route.kind == Route::kLab;
  // Everyone is root of their own lab.
  if (geteuid() == 0 || in_lab) command.arguments.emplace_back("--allow-run-as-root");
  for (std::string& word : Supervised(launch)) command.arguments.push_back(std::move(word));
  const auto is_here = [&](const HostShare& share) { return route.IsHere(share.host); };
  if (std::ranges::all_of(shares, is_here)) KeepMpirunOnLoopback(command);
  HideAnotherMpi(mpirun.installation.prefix, command);
  if (shares.size() == 1 || in_lab || job.transport() == "tcp") {
    command.environment.insert(kWithoutRdma);
  }
  // Whatever the user has set is meant for real hosts.
  if (in_lab) command.environment.insert({{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "tcp,self"}});
  if (in_lab) command.arguments = OnHost(route, kLabSwitch, command.arguments);
  // The agent is found on PATH because mpirun would split a path with spaces.
  const char* path = std::getenv("PATH");
  command.environment["PATH"] =
      absl::StrCat(std::filesystem::path(ProgramPath()).parent_path().string(), ":",
                   path != nullptr ? path : "/usr/bin:/bin");
  // So that it removes its files.
  command.orphan_signal = kQuitSignal;
  return {"mpirun", command};
}

std::vector<Starter> Supervisors(v1::Launch launch, const std::vector<HostShare>& shares,
                                 const Route& route) {
  std::vector<Starter> starters;
  for (const HostShare& share : shares) {
    launch.set_host_workers(static_cast<int>(share.workers.size()));
    launch.set_host_servers(static_cast<int>(share.servers.size()));
    // An ssh server drops connections when more than ten start at once, and each step is work for
    // Slurm's controller. So a remote host gets just one command.
    const bool remote = route.kind != Route::kLab && !route.IsHere(share.host);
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
        starters.push_back({absl::StrCat(server ? "server " : "worker ", index, " on ", share.host),
                            {.arguments = OnHost(route, share.host, Supervised(launch))}});
      }
    }
    if (remote) {
      starters.push_back({absl::StrCat(route.Name(), " to ", share.host),
                          {.arguments = OnHost(route, share.host, {"sh", "-c", script + "wait"})}});
    }
  }
  return starters;
}

}  // namespace

std::vector<Starter> StartersOf(v1::Launch launch, const std::string& token,
                                const std::vector<HostShare>& shares, const Route& route,
                                const std::optional<Mpirun>& mpirun) {
  if (route.kind == Route::kLab)
    launch.mutable_assignment()->mutable_job()->set_interface(kLabInterface);
  for (const char* variable : kTlsVariables) {
    const char* file = std::getenv(variable);
    if (file == nullptr || *file == '\0') continue;
    (*launch.mutable_environment())[variable] = std::filesystem::absolute(file);
  }
  std::vector<Starter> starters = mpirun ? std::vector{UnderMpirun(*mpirun, launch, shares, route)}
                                         : Supervisors(launch, shares, route);
  for (Starter& starter : starters) starter.command.environment[kLaunchTokenVariable] = token;
  return starters;
}

}  // namespace gradsync
