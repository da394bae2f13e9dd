#include "cluster/remote.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/address.h"
#include "base/environment.h"
#include "base/interfaces.h"
#include "base/shell.h"
#include "base/status_macros.h"
#include "cluster/process.h"
#include "cluster/programs.h"
#include "cluster/slurm.h"
#include "control/access.h"

namespace gradsync {
namespace {

constexpr auto kForwardedPrefixes = std::to_array<std::string_view>({
    // Collectives.
    "NCCL_",
    "OFI_NCCL_",
    "GLOO_",
    "OMPI_MCA_",
    "PMIX_MCA_",
    "UCC_",
    "HCOLL_",
    "SHARP_",
    // Fabrics.
    "UCX_",
    "FI_",
    "PSM2_",
    "PSM3_",
    "RDMAV_",
    "IBV_",
    "MLX5_",
    // Compute.
    "CUDA_",
    "CUBLAS_",
    "CUDNN_",
    "TORCH_",
    "PYTORCH_",  //
});

constexpr auto kForwardedNames = std::to_array<std::string_view>(
    {kLaunchTokenVariable, "NVIDIA_TF32_OVERRIDE", "LD_LIBRARY_PATH"});

bool IsSettingOfJob(std::string_view name) {
  const auto is_exportable = [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '_';
  };
  const auto starts_name = [&](std::string_view prefix) { return name.starts_with(prefix); };
  return std::ranges::count(kForwardedNames, name) > 0 ||
         (std::ranges::any_of(kForwardedPrefixes, starts_name) &&
          std::ranges::all_of(name, is_exportable));
}

bool DescribesThisMachine(std::string_view name, std::string_view value, bool slurm_chose_gpus) {
  if (name != "CUDA_VISIBLE_DEVICES") return name == "NCCL_HOSTID";
  // A UUID, unlike a number, names one card.
  return slurm_chose_gpus || absl::StrContains(value, "GPU-") || absl::StrContains(value, "MIG-");
}

// The lines that give another shell this process's ForwardedVariables.
std::string ExportsForOtherHost() {
  std::string script;
  for (const auto& [name, value] : ForwardedVariables(OwnEnvironment()))
    absl::StrAppend(&script, "export ", name, "=", ShellLine({value}), "\n");
  return script;
}

// The text is held in memory, so it leaves no file, and may be longer than a pipe holds.
absl::Status ReplaceStandardInput(std::string_view text) {
  const int fd = memfd_create("gradsync-input", 0);
  if (fd < 0 || pwrite(fd, text.data(), text.size(), 0) != std::ssize(text) ||
      dup2(fd, STDIN_FILENO) < 0) {
    return absl::ErrnoToStatus(errno, "cannot prepare the input of ssh");
  }
  if (fd != STDIN_FILENO) close(fd);
  return absl::OkStatus();
}

}  // namespace

std::map<std::string, std::string> ForwardedVariables(
    const std::map<std::string, std::string>& variables) {
  const bool slurm_chose_gpus =
      variables.contains("SLURM_JOB_GPUS") || variables.contains("SLURM_STEP_GPUS");
  std::map<std::string, std::string> forwarded;
  for (const auto& [name, value] : variables) {
    if (IsSettingOfJob(name) && !DescribesThisMachine(name, value, slurm_chose_gpus))
      forwarded.emplace(name, value);
  }
  return forwarded;
}

bool IsThisHost(std::string_view host) {
  const std::string name = HostName();
  return !InterfaceWith(std::string(host)).empty() || absl::EqualsIgnoreCase(host, "localhost") ||
         absl::EqualsIgnoreCase(host, name) ||
         absl::EqualsIgnoreCase(host, name.substr(0, name.find('.')));
}

bool HostAccess::IsHere(std::string_view host) const {
  return kind != kLab && (kind == kSrun ? IsThisNode(host) : IsThisHost(host));
}

std::string HostAccess::Name() const {
  if (kind == kLab) return absl::StrCat("lab", lab_keeper);
  return kind == kSrun ? "srun" : "ssh";
}

std::optional<HostAccess> HostAccess::FromName(std::string_view name) {
  if (name == "ssh") return HostAccess{kSsh};
  if (name == "srun") return HostAccess{kSrun};
  HostAccess lab{kLab};
  if (absl::ConsumePrefix(&name, "lab") && absl::SimpleAtoi(name, &lab.lab_keeper)) return lab;
  return std::nullopt;
}

std::vector<std::string> OnHost(const HostAccess& via, const std::string& host,
                                std::vector<std::string> arguments) {
  if (via.IsHere(host)) return arguments;
  std::vector<std::string> command = {ProgramPath(), "internal", "enter",
                                      absl::StrCat(via.lab_keeper), host};
  if (via.kind == HostAccess::kSsh) command = {ProgramPath(), "internal", "ssh", host};
  if (via.kind == HostAccess::kSrun) command = SrunPrefix(host);
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

absl::StatusOr<std::vector<std::string>> PrepareSsh(const std::string& host,
                                                    std::span<const std::string> arguments) {
  RETURN_IF_ERROR(ReplaceStandardInput(ExportsForOtherHost()));
  std::vector<std::string> there = {
      "sh", "-c", absl::StrCat(kIgnoreStopSignals, R"sh(eval "$(cat)"; exec "$@")sh"), "sh"};
  there.insert(there.end(), arguments.begin(), arguments.end());
  const std::string custom = EnvironmentVariable("GRADSYNC_SSH");
  // Without BatchMode, a password prompt would hang the job.
  const std::string ssh = custom.empty() ? "ssh -o BatchMode=yes -o ConnectTimeout=10" : custom;
  std::vector<std::string> command = absl::StrSplit(ssh, ' ', absl::SkipEmpty());
  command.insert(command.end(), {host, "exec " + ShellLine(there)});
  return command;
}

}  // namespace gradsync
