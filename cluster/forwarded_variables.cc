#include "cluster/forwarded_variables.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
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

}  // namespace gradsync
