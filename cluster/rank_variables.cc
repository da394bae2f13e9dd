#include "cluster/rank_variables.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "allreduce/nccl_collective.h"
#include "base/address.h"

namespace gradsync {

std::map<std::string, std::string> GpuVariables(const Job& job, const GpuSharing& sharing) {
  const bool hides_gpus = job.device == Device::kCpu && sharing.gpus > 0;
  const bool shares_gpus = !hides_gpus && sharing.HasTooFewGpus();
  const int host_size = shares_gpus ? sharing.gpus : sharing.workers;
  const int host = sharing.index / host_size;
  std::map<std::string, std::string> variables = {
      {"LOCAL_RANK", absl::StrCat(sharing.index % host_size)},
      {"LOCAL_WORLD_SIZE", absl::StrCat(std::min(host_size, sharing.workers - host * host_size))}};
  if (hides_gpus) variables["CUDA_VISIBLE_DEVICES"] = "";
  if (!shares_gpus) return variables;

  const char* given_id = std::getenv("NCCL_HOSTID");
  variables["NCCL_HOSTID"] =
      absl::StrCat(given_id != nullptr ? given_id : HostName() + MachineId(), "-", host);
  // All ranks must agree on these, so they are set only if the whole job is on this machine.
  if (sharing.workers == job.workers) {
    variables["NCCL_NET"] = "Socket";
    variables["NCCL_MNNVL_ENABLE"] = "0";  // NVLink between hosts.
  }
  return variables;
}

std::map<std::string, std::string> NetworkVariables(const Job& job, const std::string& interface) {
  const bool is_chosen = !job.communication.interface.empty();
  std::map<std::string, std::string> variables;
  for (const auto& [name, value] :
       NcclSettings(job.communication.transport == Transport::kTcp, interface, is_chosen)) {
    variables[name] = value.value_or("");
  }
  const bool stays_on_loopback = interface == "lo" && std::getenv("GLOO_SOCKET_IFNAME") == nullptr;
  if ((is_chosen && !interface.empty()) || stays_on_loopback)
    variables["GLOO_SOCKET_IFNAME"] = interface;
  return variables;
}

}  // namespace gradsync
