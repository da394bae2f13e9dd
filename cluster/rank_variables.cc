#include "cluster/rank_variables.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "allreduce/nccl_collective.h"
#include "control/address.h"

namespace gradsync {

std::map<std::string, std::string> GpuVariables(const v1::Job& job, const GpuSeat& seat) {
  const bool hides_gpus = job.device() == "cpu" && seat.gpus > 0;
  const bool shares_gpus = !hides_gpus && seat.HasTooFewGpus();
  const int host_size = shares_gpus ? seat.gpus : seat.workers;
  const int host = seat.index / host_size;
  std::map<std::string, std::string> variables = {
      {"LOCAL_RANK", absl::StrCat(seat.index % host_size)},
      {"LOCAL_WORLD_SIZE", absl::StrCat(std::min(host_size, seat.workers - host * host_size))}};
  if (hides_gpus) variables["CUDA_VISIBLE_DEVICES"] = "";
  if (!shares_gpus) return variables;

  const char* given_id = std::getenv("NCCL_HOSTID");
  variables["NCCL_HOSTID"] =
      absl::StrCat(given_id != nullptr ? given_id : HostName() + MachineId(), "-", host);
  // All ranks must agree on these, so one of several machines cannot choose them.
  if (seat.workers == job.workers()) {
    variables["NCCL_NET"] = "Socket";
    variables["NCCL_MNNVL_ENABLE"] = "0";  // NVLink between hosts.
  }
  return variables;
}

std::map<std::string, std::string> NetworkVariables(const v1::Job& job,
                                                    const std::string& interface) {
  const bool is_chosen = !job.interface().empty();
  std::map<std::string, std::string> variables;
  for (const auto& [name, value] : NcclSettings(job.transport() == "tcp", interface, is_chosen)) {
    variables[name] = value.value_or("");
  }
  const bool stays_on_loopback = interface == "lo" && std::getenv("GLOO_SOCKET_IFNAME") == nullptr;
  if ((is_chosen && !interface.empty()) || stays_on_loopback)
    variables["GLOO_SOCKET_IFNAME"] = interface;
  return variables;
}

}  // namespace gradsync
