#include "cluster/job_commands.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cluster/programs.h"
#include "cluster/remote.h"
#include "proto/launch.pb.h"

namespace gradsync {
namespace {

std::vector<std::string> Supervised(const v1::Launch& launch) {
  return {ProgramPath(), "internal", "supervise", ToWord(launch)};
}

Starter Mpirun(const v1::Launch& launch, const std::vector<HostShare>& shares) {
  std::vector<std::string> slots(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    const std::string& host = shares[i].host;
    slots[i] = absl::StrCat(IsThisHost(host) ? "localhost" : host, ":", shares[i].workers.size());
  }
  ProcessSpec command;
  command.arguments = {
      GRADSYNC_MPIRUN, "-n", absl::StrCat(launch.assignment().job().workers()),  //
      "--host", absl::StrJoin(slots, ","), "--map-by", "slot",
      // The supervisors pin.
      "--bind-to", "none",
      // mpirun reaches every host from here, by our way of doing so, under the name that we gave.
      "--prtemca", "plm_ssh_agent", "gradsync internal agent",  //
      "--prtemca", "plm_ssh_no_tree_spawn", "1",                //
      "--prtemca", "prte_keep_fqdn_hostnames", "1"};
  if (geteuid() == 0) command.arguments.emplace_back("--allow-run-as-root");
  for (std::string& word : Supervised(launch)) command.arguments.push_back(std::move(word));
  // The agent is found on PATH because mpirun would split a path with spaces.
  const char* path = std::getenv("PATH");
  command.environment["PATH"] =
      absl::StrCat(std::filesystem::path(ProgramPath()).parent_path().string(), ":",
                   path != nullptr ? path : "/usr/bin:/bin");
  // So that it removes its files.
  command.orphan_signal = SIGTERM;
  return {"mpirun", command};
}

std::vector<Starter> OneForEachProcess(v1::Launch launch, const std::vector<HostShare>& shares) {
  std::vector<Starter> starters;
  for (const HostShare& share : shares) {
    launch.set_host_workers(static_cast<int>(share.workers.size()));
    launch.set_host_servers(static_cast<int>(share.servers.size()));
    int index_on_host = 0;
    for (const bool server : {false, true}) {
      for (const int index : server ? share.servers : share.workers) {
        launch.set_server(server);
        launch.set_index(index);
        launch.set_index_on_host(index_on_host++);
        starters.push_back({absl::StrCat(server ? "server " : "worker ", index, " on ", share.host),
                            {.arguments = OnHost(share.host, Supervised(launch))}});
      }
    }
  }
  return starters;
}

}  // namespace

std::vector<Starter> StartersOf(const v1::Assignment& assignment,
                                const std::vector<HostShare>& shares,
                                const std::string& coordinator) {
  v1::Launch launch;
  *launch.mutable_assignment() = assignment;
  launch.set_coordinator(coordinator);
  const bool needs_mpi = assignment.job().mode() == "allreduce" && assignment.job().workers() > 1;
  std::vector<Starter> starters =
      needs_mpi ? std::vector{Mpirun(launch, shares)} : OneForEachProcess(launch, shares);
  // Loading UCX, which Open MPI links, spins for 0.4 s to hook the allocator. Only RDMA needs that.
  if (!needs_mpi || shares.size() == 1 || assignment.job().transport() == "tcp") {
    for (Starter& starter : starters) starter.command.environment["UCX_MEM_EVENTS"] = "no";
  }
  return starters;
}

}  // namespace gradsync
