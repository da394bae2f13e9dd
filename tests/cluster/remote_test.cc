#include "cluster/remote.h"

#include "gtest/gtest.h"

namespace gradsync {
namespace {

TEST(ForwardedVariablesTest, TakesTheLibrariesSettingsAndTheToken) {
  for (const char* name : {"NCCL_DEBUG", "UCX_NET_DEVICES", "FI_PROVIDER", "OMPI_MCA_btl",
                           "CUDA_VISIBLE_DEVICES", "TORCH_NCCL_BLOCKING_WAIT", "GLOO_SOCKET_IFNAME",
                           "PYTORCH_CUDA_ALLOC_CONF", "GRADSYNC_LAUNCHER_TOKEN"}) {
    const std::map<std::string, std::string> variables = {{name, "1,3"}};
    EXPECT_EQ(ForwardedVariables(variables), variables);
  }
}

TEST(ForwardedVariablesTest, LeavesOutOthersAndNamesThatAShellWouldRun) {
  for (const char* name : {"HOME", "AWS_SECRET_ACCESS_KEY", "FILE", "OMPI_COMM_WORLD_RANK",
                           "NVIDIA_VISIBLE_DEVICES", "GRADSYNC_RACK", "NCCL_A;true", "UCX_A.B"}) {
    EXPECT_TRUE(ForwardedVariables({{name, "1"}}).empty()) << name;
  }
}

TEST(ForwardedVariablesTest, LeavesOutWhatDescribesThisMachine) {
  const std::string gpus = "CUDA_VISIBLE_DEVICES";
  EXPECT_TRUE(ForwardedVariables({{"NCCL_HOSTID", "login"}}).empty());
  EXPECT_TRUE(ForwardedVariables({{gpus, "GPU-8932f937"}}).empty());
  EXPECT_TRUE(ForwardedVariables({{gpus, "MIG-8932f937"}}).empty());
  EXPECT_TRUE(ForwardedVariables({{gpus, "2"}, {"SLURM_JOB_GPUS", "2"}}).empty());
  EXPECT_TRUE(ForwardedVariables({{gpus, "2"}, {"SLURM_STEP_GPUS", "2"}}).empty());
}

}  // namespace
}  // namespace gradsync
