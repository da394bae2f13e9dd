#include "cluster/job_commands.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cluster/lab_network.h"
#include "cluster/programs.h"
#include "cluster/remote.h"
#include "proto/launch.pb.h"
#include "runtime/shard_address.h"

namespace gradsync {
namespace {

std::vector<std::string> Supervised(const v1::Launch& launch) {
  return {ProgramPath(), "internal", "supervise", ToWord(launch)};
}

Starter Mpirun(const v1::Launch& launch, const std::vector<HostShare>& shares, pid_t lab_keeper) {
  std::vector<std::string> slots(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    const std::string& host = shares[i].host;
    const bool here = lab_keeper == 0 && IsThisHost(host);
    slots[i] = absl::StrCat(here ? "localhost" : host, ":", shares[i].workers.size());
  }
  ProcessSpec command;
  command.arguments = {GRADSYNC_MPIRUN, "-n", absl::StrCat(launch.assignment().job().workers()),  //
                       "--host", absl::StrJoin(slots, ","), "--map-by", "slot",
                       // The hosts are ours to choose and to reach, even inside a Slurm allocation.
                       "--prtemca", "ras", "^slurm", "--prtemca", "plm", "ssh",
                       // The supervisors pin.
                       "--bind-to", "none",
                       // mpirun reaches every host from here, by our way of doing so, under the
                       // name that we gave. It would drop a last word of one character.
                       "--prtemca", "plm_ssh_agent",
                       absl::StrFormat("gradsync internal agent %02d", lab_keeper),  //
                       "--prtemca", "plm_ssh_no_tree_spawn", "1",                    //
                       "--prtemca", "prte_keep_fqdn_hostnames", "1"};
  // Everyone is root of their own lab.
  if (geteuid() == 0 || lab_keeper != 0) command.arguments.emplace_back("--allow-run-as-root");
  for (std::string& word : Supervised(launch)) command.arguments.push_back(std::move(word));
  if (lab_keeper != 0) command.arguments = OnHost(kLabSwitch, command.arguments, lab_keeper);
  // The agent is found on PATH because mpirun would split a path with spaces.
  const char* path = std::getenv("PATH");
  command.environment["PATH"] =
      absl::StrCat(std::filesystem::path(ProgramPath()).parent_path().string(), ":",
                   path != nullptr ? path : "/usr/bin:/bin");
  // So that it removes its files.
  command.orphan_signal = SIGTERM;
  return {"mpirun", command};
}

std::vector<Starter> Supervisors(v1::Launch launch, const std::vector<HostShare>& shares,
                                 pid_t lab_keeper) {
  std::vector<Starter> starters;
  for (const HostShare& share : shares) {
    launch.set_host_workers(static_cast<int>(share.workers.size()));
    launch.set_host_servers(static_cast<int>(share.servers.size()));
    // An ssh server drops connections when more than ten start at once, so a host gets just one.
    const bool by_ssh = lab_keeper == 0 && !IsThisHost(share.host);
    std::string script;
    int index_on_host = 0;
    for (const bool server : {false, true}) {
      for (const int index : server ? share.servers : share.workers) {
        launch.set_server(server);
        launch.set_index(index);
        launch.set_index_on_host(index_on_host++);
        if (by_ssh) {
          absl::StrAppend(&script, ShellLine(Supervised(launch)), " & ");
          continue;
        }
        starters.push_back({absl::StrCat(server ? "server " : "worker ", index, " on ", share.host),
                            {.arguments = OnHost(share.host, Supervised(launch), lab_keeper)}});
      }
    }
    if (by_ssh) {
      starters.push_back({absl::StrCat("ssh to ", share.host),
                          {.arguments = OnHost(share.host, {"sh", "-c", script + "wait"})}});
    }
  }
  return starters;
}

}  // namespace

std::vector<Starter> StartersOf(const v1::Assignment& assignment,
                                const std::vector<HostShare>& shares,
                                const std::string& coordinator, pid_t lab_keeper) {
  v1::Launch launch;
  *launch.mutable_assignment() = assignment;
  launch.set_coordinator(coordinator);
  const bool needs_mpi = assignment.job().mode() == "allreduce" && assignment.job().workers() > 1;
  std::vector<Starter> starters = needs_mpi ? std::vector{Mpirun(launch, shares, lab_keeper)}
                                            : Supervisors(launch, shares, lab_keeper);
  const bool may_use_rdma = needs_mpi && shares.size() > 1 && assignment.job().transport() != "tcp";
  for (Starter& starter : starters) {
    std::map<std::string, std::string>& environment = starter.command.environment;
    if (!may_use_rdma) environment.insert(kWithoutRdma);
    if (lab_keeper == 0) continue;
    // Whatever the user has set is meant for real hosts.
    environment.insert({{kInterfaceVariable, kLabInterface},
                        {"OMPI_MCA_pml", "ob1"},
                        {"OMPI_MCA_btl", "tcp,self"},
                        {"OMPI_MCA_btl_tcp_if_include", kLabInterface}});
  }
  return starters;
}

}  // namespace gradsync
