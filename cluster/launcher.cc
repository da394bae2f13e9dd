#include "cluster/launcher.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "cluster/cores.h"
#include "cluster/host_check.h"
#include "cluster/hostfile.h"
#include "cluster/job_commands.h"
#include "cluster/lab.h"
#include "cluster/layout.h"
#include "cluster/rate.h"
#include "cluster/remote.h"
#include "cluster/running_job.h"
#include "control/coordinator.h"
#include "core/status_macros.h"
#include "worker/job_options.h"

namespace gradsync {
namespace {

class HostLauncher final : public Launcher {
 public:
  // Without hosts, everything runs on this machine, however many its cores.
  HostLauncher(std::vector<Host> hosts, std::map<std::string, v1::HostFacts> remote_facts,
               std::stop_token stop)
      : hosts_(std::move(hosts)), remote_facts_(std::move(remote_facts)), stop_(std::move(stop)) {}

  int Capacity(int threads) const override {
    return std::max(1, hosts_.empty() ? UsableCoreCount() / threads : WorkerSlots(hosts_));
  }

  absl::Status Check(const v1::Job& job) const override { return SharesOf(job).status(); }

  absl::StatusOr<Outcome> Run(const v1::Assignment& assignment,
                              const NewsCallback& on_news) override {
    const v1::Job& job = assignment.job();
    ASSIGN_OR_RETURN(const std::vector<HostShare> shares, SharesOf(job));
    Outcome outcome{.ranks = std::vector<v1::RankResult>(job.workers())};
    const std::vector<int> cores = HostCoresByRank(shares);
    std::map<int, std::string> server_machines;
    std::atomic<bool> stops_at_a_step = false;
    const auto on_report = [&](v1::Report report) {
      if (report.progress().phase() == v1::Progress::PHASE_TRAINING) {
        stops_at_a_step = assignment.task() == v1::Assignment::TASK_TRAIN;
      }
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
    Address address{AddressFor(shares)};
    Address listen{IsHostName(address.host) ? "::" : address.host};
    if (!job.link().empty()) {
      ASSIGN_OR_RETURN(const double bits_per_second, ParseRate(job.link()));
      ASSIGN_OR_RETURN(lab, Lab::Start(static_cast<int>(shares.size()),
                                       std::llround(bits_per_second / 8 / ShrinkOf(job))));
      address = Lab::ControlFromInside();
      listen = lab->ControlFromOutside();
    }
    const Options options = OptionsOf(job);
    ASSIGN_OR_RETURN(
        std::unique_ptr<Coordinator> coordinator,
        Coordinator::Start(listen, {job.workers(), options.servers, options.timeout}, on_report));
    address.port = coordinator->address().port;
    RETURN_IF_ERROR(
        RunToEnd(StartersOf(assignment, shares, address.ToString(), lab ? lab->keeper() : 0),
                 *coordinator, {stop_, stops_at_a_step}));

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
  // A rank counts logical CPUs, and knows of no quota.
  std::vector<int> HostCoresByRank(const std::vector<HostShare>& shares) const {
    std::vector<int> cores;
    for (const HostShare& share : shares) {
      const auto facts = remote_facts_.find(share.host);
      cores.insert(cores.end(), share.workers.size(),
                   facts != remote_facts_.end() ? facts->second.cores() : UsableCoreCount());
    }
    return cores;
  }
  absl::StatusOr<std::vector<HostShare>> SharesOf(const v1::Job& job) const {
    const int servers = OptionsOf(job).servers;
    std::vector<Host> hosts = hosts_;
    if (!job.link().empty()) {
      ASSIGN_OR_RETURN(hosts, Lab::HostsFor(job));
    } else if (hosts.empty()) {
      hosts.push_back({"localhost", job.workers()});
    }
    return LayOut(hosts, job.workers(), servers);
  }

  // Where these hosts find this machine.
  std::string AddressFor(const std::vector<HostShare>& shares) const {
    for (const HostShare& share : shares) {
      if (const auto facts = remote_facts_.find(share.host); facts != remote_facts_.end()) {
        const std::string& seen = facts->second.launcher_address();
        // Behind a jump host or NAT, the address that ssh came from is not ours.
        const absl::StatusOr<std::string> route = LocalAddressToward({seen});
        return !seen.empty() && route.ok() && *route == seen ? seen : HostName();
      }
    }
    return std::string(kLoopback);
  }

  const std::vector<Host> hosts_;
  const std::map<std::string, v1::HostFacts> remote_facts_;
  const std::stop_token stop_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Launcher>> Launcher::Create(const v1::Job& job,
                                                           std::stop_token stop) {
  std::vector<Host> hosts;
  if (!job.hostfile().empty()) {
    ASSIGN_OR_RETURN(hosts, ReadHostfile(job.hostfile()));
  }
  if (!job.link().empty() || !job.sweep().link().empty()) {
    RETURN_IF_ERROR(Lab::Start(/*hosts=*/1, /*bytes_per_second=*/1'000'000).status());
  }
  ASSIGN_OR_RETURN(auto remote_facts, CheckHosts(hosts, job));
  CancelJobsOnSignal();
  return std::make_unique<HostLauncher>(std::move(hosts), std::move(remote_facts), std::move(stop));
}

}  // namespace gradsync
