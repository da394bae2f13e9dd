#include "cluster/launcher.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cluster/cores.h"
#include "cluster/host_check.h"
#include "cluster/hostfile.h"
#include "cluster/job_commands.h"
#include "cluster/lab.h"
#include "cluster/layout.h"
#include "cluster/mpirun.h"
#include "cluster/rank_variables.h"
#include "cluster/remote.h"
#include "cluster/running_job.h"
#include "cluster/slurm.h"
#include "cluster/user_program.h"
#include "control/coordinator.h"
#include "control/interfaces.h"
#include "core/gpu/gpu.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

// The hosts that a launcher has checked.
struct Cluster {
  Route route;
  std::vector<Host> hosts;  // Without any, everything runs on this machine, however many its cores.
  std::map<std::string, v1::HostFacts> remote_facts;

  int CoresOf(const std::string& host) const {
    const auto facts = remote_facts.find(host);
    return facts != remote_facts.end() ? facts->second.cores() : UsableCoreCount();
  }

  absl::StatusOr<int> GpusOf(const std::string& host) const {
    const auto facts = remote_facts.find(host);
    if (facts == remote_facts.end()) return CountGpus();
    if (facts->second.gpus() > 0) return facts->second.gpus();
    return absl::NotFoundError(absl::StrCat("on ", host, ", ", facts->second.why_no_gpu()));
  }

  // With the errors of FindMpirun, or FailedPrecondition if another of these hosts lacks it.
  absl::StatusOr<Mpirun> MpirunOf(const std::vector<HostShare>& shares) const {
    ASSIGN_OR_RETURN(Mpirun mpirun, FindMpirun());
    for (const HostShare& share : shares) {
      const auto facts = remote_facts.find(share.host);
      if (facts == remote_facts.end() || facts->second.mpi() == mpirun.version) continue;
      return absl::FailedPreconditionError(
          absl::StrFormat("host %s lacks this machine's %s; install it there, at %s", share.host,
                          mpirun.version, mpirun.installation.mpirun.string()));
    }
    return mpirun;
  }
};

bool MayUseMpi(const v1::Job& job) { return job.mode() == "allreduce" && job.workers() > 1; }

absl::StatusOr<Cluster> FindCluster(const v1::Job& job) {
  Cluster cluster;
  bool slots_by_cores = false;
  if (job.hostfile() == kSlurmHostfile) {
    ASSIGN_OR_RETURN(Allocation allocation, ReadAllocation());
    cluster = {{Route::kSrun}, std::move(allocation.nodes)};
    slots_by_cores = !allocation.tasks_requested;
  } else if (!job.hostfile().empty()) {
    ASSIGN_OR_RETURN(cluster.hosts, ReadHostfile(job.hostfile()));
  }
  ASSIGN_OR_RETURN(cluster.remote_facts, CheckHosts(cluster.route, cluster.hosts, job));
  if (slots_by_cores) {
    for (Host& host : cluster.hosts) {
      host.slots = std::max(1, cluster.CoresOf(host.name) / std::max(1, job.threads()));
    }
  }
  return cluster;
}

class HostLauncher final : public Launcher {
 public:
  HostLauncher(Cluster cluster, std::optional<Access::Tls> tls, std::stop_token stop)
      : cluster_(std::move(cluster)), tls_(std::move(tls)), stop_(std::move(stop)) {}

  int Capacity(int threads) const override {
    return std::max(
        1, cluster_.hosts.empty() ? UsableCoreCount() / threads : WorkerSlots(cluster_.hosts));
  }

  // Workers fill the slots in order, so the first host with too few GPUs ends the count.
  absl::StatusOr<int> GpuCapacity() const override {
    if (cluster_.hosts.empty()) return CountGpus();
    const auto has_gpus = [&](const Host& host) {
      return !host.server && cluster_.GpusOf(host.name).ok();
    };
    int workers = 0;
    for (const Host& host : cluster_.hosts) {
      if (host.server) continue;
      absl::StatusOr<int> gpus = cluster_.GpusOf(host.name);
      if (!gpus.ok() && std::ranges::none_of(cluster_.hosts, has_gpus)) return gpus;
      workers += std::min(host.slots, gpus.value_or(0));
      if (gpus.value_or(0) < host.slots) break;
    }
    return workers;
  }

  absl::Status Check(const v1::Job& job) const override {
    ASSIGN_OR_RETURN(const std::vector<HostShare> shares, SharesOf(job));
    for (const HostShare& share : shares) {
      if (job.device() != "cuda" || share.workers.empty()) continue;
      const absl::Status found = cluster_.GpusOf(share.host).status();
      if (!found.ok())
        return absl::InvalidArgumentError(absl::StrCat("--device cuda: ", found.message()));
    }
    RETURN_IF_ERROR(CheckMpi(job, shares));
    const auto is_here = [&](const HostShare& share) { return !IsRemote(share); };
    if (job.interface().empty() || std::ranges::none_of(shares, is_here)) return absl::OkStatus();
    const absl::Status found = FindInterface(job.interface()).status();
    return found.ok() ? found : absl::InvalidArgumentError(found.message());
  }

  absl::StatusOr<Outcome> Run(const v1::Assignment& assignment,
                              const NewsCallback& on_news) override {
    const v1::Job& job = assignment.job();
    ASSIGN_OR_RETURN(const std::vector<HostShare> shares, SharesOf(job));
    Outcome outcome{.ranks = std::vector<v1::RankResult>(job.workers())};
    const std::vector<int> cores = HostCoresByRank(shares);
    std::map<int, std::string> server_machines;
    const bool trains = assignment.task() == v1::Assignment::TASK_TRAIN;
    const auto on_report = [&](v1::Report report) {
      if (report.has_progress()) return on_news(report);
      v1::RankResult& facts =
          report.has_pulse() ? *report.mutable_pulse()->mutable_news() : *report.mutable_result();
      if (facts.rank() < 0 || facts.rank() >= job.workers()) return;
      facts.set_host_cores(cores[facts.rank()]);
      if (report.pulse().server()) server_machines[report.pulse().index()] = facts.machine();
      if (report.has_pulse()) return on_news(report);
      outcome.ranks[facts.rank()] = facts;
    };
    std::unique_ptr<Lab> lab;
    Address address{AddressFor(job, shares)};
    Address listen{IsHostName(address.host) ? "::" : address.host};
    if (!job.link().empty()) {
      ASSIGN_OR_RETURN(lab, Lab::Start(Lab::ShapeOf(job)));
      address = Lab::ControlFromInside();
      listen = lab->ControlFromOutside();
    }
    const Options options = OptionsOf(job);
    // A new token for each launch keeps out what is left of an earlier one.
    const Access access{NewToken(), tls_};
    v1::Launch launch;
    *launch.mutable_assignment() = assignment;
    launch.set_ignores_sighup(IgnoresSighup());
    for (const int rack :
         RacksOfWorkers(lab ? Lab::LayoutOf(job) : cluster_.hosts, job.workers())) {
      launch.add_racks(rack);
    }
    if (!lab && !IsLoopback(address.host)) launch.set_address_advice(InterfaceAdvice());
    if (RunsProgram(job)) {
      const std::string first_host = lab ? LabAddressOf(0) : FirstHost(shares, address.host);
      RETURN_IF_ERROR(AddProgramVariables(first_host, launch));
      WarnOfRepeatedLocalRanks(job, shares);
    }
    ASSIGN_OR_RETURN(
        std::unique_ptr<Coordinator> coordinator,
        Coordinator::Start(listen,
                           {job.workers(), options.servers, options.timeout,
                            launch.address_advice(), /*supervised=*/true, RunsProgram(job),
                            /*measures=*/!trains},
                           on_report, access));
    address.port = coordinator->address().port;
    launch.set_coordinator(address.ToString());
    const Route route = lab ? Route{Route::kLab, lab->keeper()} : cluster_.route;
    RETURN_IF_ERROR(
        RunToEnd(StartersOf(launch, access.token, shares, route, MpirunFor(job, shares)),
                 *coordinator, {stop_, options.timeout, trains && RunsProgram(job)}));

    for (const v1::Exit& exit : coordinator->ServerExits()) {
      outcome.server_peak_rss_bytes.push_back(exit.peak_rss_bytes());
    }
    coordinator.reset();  // No report comes after this.
    outcome.stopped = outcome.ranks[0].stopped();
    outcome.hosts = static_cast<int>(shares.size());
    outcome.worker_hosts = 0;
    for (const HostShare& share : shares) {
      if (!share.workers.empty()) {
        ++outcome.worker_hosts;
        continue;
      }
      for (const int server : share.servers) {
        outcome.lone_server_machines.push_back(server_machines[server]);
      }
    }
    return outcome;
  }

 private:
  absl::Status CheckMpi(const v1::Job& job, const std::vector<HostShare>& shares) const {
    if (!MayUseMpi(job)) return absl::OkStatus();
    absl::Status found = cluster_.MpirunOf(shares).status();
    if (found.ok() || absl::IsInvalidArgument(found)) return found;
    if (job.algorithm() != "mpi") return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("--algorithm mpi needs Open MPI, but ", found.message()));
  }

  // Nothing if the job's processes are ours to start.
  std::optional<Mpirun> MpirunFor(const v1::Job& job, const std::vector<HostShare>& shares) {
    if (!MayUseMpi(job)) return std::nullopt;
    const absl::StatusOr<Mpirun> mpirun = cluster_.MpirunOf(shares);
    if (mpirun.ok()) return *mpirun;
    if (absl::IsFailedPrecondition(mpirun.status())) {
      std::call_once(warned_of_mpi_, [&] {
        std::cerr << absl::StrCat("gradsync: warning: allreduce uses plain TCP, as ",
                                  mpirun.status().message(), "\n");
      });
    }
    return std::nullopt;
  }

  // Before a program starts, nothing shows whether it wants a GPU or a local rank of its own.
  void WarnOfRepeatedLocalRanks(const v1::Job& job, const std::vector<HostShare>& shares) {
    if (job.device() != "auto") return;
    for (const HostShare& share : shares) {
      const GpuSeat seat{
          .workers = job.link().empty() ? static_cast<int>(share.workers.size()) : job.workers(),
          .gpus = cluster_.GpusOf(share.host).value_or(0)};
      if (!seat.HasTooFewGpus()) continue;
      std::call_once(warned_of_local_ranks_, [&] {
        std::cerr << "gradsync: warning: there are more workers than GPUs, so local ranks repeat; "
                     "give --device cpu if the program uses no GPU, or --device cuda if it does\n";
      });
    }
  }

  // A rank counts logical CPUs, and knows of no quota.
  std::vector<int> HostCoresByRank(const std::vector<HostShare>& shares) const {
    std::vector<int> cores;
    for (const HostShare& share : shares) {
      cores.insert(cores.end(), share.workers.size(), cluster_.CoresOf(share.host));
    }
    return cores;
  }
  absl::StatusOr<std::vector<HostShare>> SharesOf(const v1::Job& job) const {
    const int servers = OptionsOf(job).servers;
    std::vector<Host> hosts = cluster_.hosts;
    if (!job.link().empty()) {
      ASSIGN_OR_RETURN(hosts, Lab::HostsFor(job));
    } else if (hosts.empty()) {
      hosts.push_back({"localhost", job.workers()});
    } else if (cluster_.route.kind == Route::kSrun && job.workers() > WorkerSlots(hosts)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%d workers need as many tasks, but the Slurm allocation has %d: ask for more, as with "
          "--ntasks=%d, or use fewer --workers",
          job.workers(), WorkerSlots(hosts), job.workers()));
    }
    return LayOut(hosts, job.workers(), servers);
  }

  bool IsRemote(const HostShare& share) const { return cluster_.remote_facts.contains(share.host); }

  // Where the others find rank 0, which may be `here`.
  std::string FirstHost(const std::vector<HostShare>& shares, const std::string& here) const {
    const HostShare& first =
        *std::ranges::find_if(shares, [](const HostShare& s) { return !s.workers.empty(); });
    return IsRemote(first) ? first.host.substr(first.host.find('@') + 1) : here;
  }

  // Where these hosts find this machine.
  std::string AddressFor(const v1::Job& job, const std::vector<HostShare>& shares) const {
    for (const HostShare& share : shares) {
      const auto facts = cluster_.remote_facts.find(share.host);
      if (facts == cluster_.remote_facts.end()) continue;
      if (const auto chosen = FindInterface(job.interface()); chosen.ok()) return chosen->address;
      const std::string& seen = facts->second.launcher_address();
      // Behind a jump host or NAT, the address that we were seen to come from is not ours.
      const absl::StatusOr<std::string> ours = LocalAddressToward({seen});
      return !seen.empty() && ours.ok() && *ours == seen ? seen : HostName();
    }
    return std::string(kLoopback);
  }

  const Cluster cluster_;
  const std::optional<Access::Tls> tls_;
  const std::stop_token stop_;
  std::once_flag warned_of_mpi_;
  std::once_flag warned_of_local_ranks_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Launcher>> Launcher::Create(const v1::Job& job,
                                                           std::stop_token stop) {
  if (!job.link().empty() || !job.sweep().link().empty()) {
    RETURN_IF_ERROR(Lab::Start({.hosts = 1, .bytes_per_second = 1'000'000}).status());
  }
  ASSIGN_OR_RETURN(Access access, Access::FromEnvironment());
  v1::Job checked = job;
  if (RunsProgram(job)) {
    // The other hosts get our PATH, and so need the same file.
    ASSIGN_OR_RETURN(*checked.mutable_command(0), FindUserProgram(job));
  }
  ASSIGN_OR_RETURN(Cluster cluster, FindCluster(checked));
  CancelJobsOnSignal();
  return std::make_unique<HostLauncher>(std::move(cluster), std::move(access.tls), std::move(stop));
}

}  // namespace gradsync
