#include "cluster/slurm.h"

#include <cstdlib>

#include "base/address.h"
#include "cluster/remote.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using testing::Contains;
using testing::ElementsAre;

TEST(ParseNodes, GivesEachNodeItsTasks) {
  EXPECT_THAT(*ParseNodes("a\nb\nc\nd\n", "1,12(x2),3"),
              ElementsAre(Host{"a", 1}, Host{"b", 12}, Host{"c", 12}, Host{"d", 3}));
}

TEST(ParseNodes, RefusesCountsThatDoNotFitTheNodes) {
  for (const char* tasks : {"", "1", "1(x3)", "1,1,1", "0,1", "1(x2", "1(x,1", "1(x0),1(x2)"}) {
    EXPECT_THAT(ParseNodes("a\nb\n", tasks).status(), FailsWith("does not describe 2 nodes"))
        << tasks;
  }
  EXPECT_THAT(ParseNodes("Invalid hostlist: a[\n", "1").status(), FailsWith("not a node's name"));
}

TEST(ParseGpusByNodeList, AddsUpOurJobsGpusOfEveryType) {
  constexpr char kDetails[] = R"(JobId=70 ArrayJobId=7
     Nodes=n1 CPU_IDs=8 Mem=0 GRES=gpu:5(IDX:3-7)

JobId=7 ArrayJobId=7
   NumNodes=4 NumCPUs=4
   JOB_GRES=gpu:7
     Nodes=n[1,3] CPU_IDs=0-1,4 Mem=0 GRES=gpu:a100:2(IDX:0,2),nic:4(IDX:0-3),gpu:t4:1(IDX:1)
     Nodes=n2 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)
     Nodes=n4 CPU_IDs=0 Mem=0 GRES=
)";
  EXPECT_THAT(ParseGpusByNodeList(kDetails, "7"),
              ElementsAre(testing::Pair("n2", 1), testing::Pair("n[1,3]", 3)));
}

class InAllocation : public testing::Test {
 protected:
  static void Enter(const char* nodes, const char* own_name) {
    setenv("SLURM_JOB_ID", "7", /*replace=*/1);
    setenv("SLURM_JOB_NODELIST", nodes, /*replace=*/1);
    setenv("SLURMD_NODENAME", own_name, /*replace=*/1);
  }
  static void Leave() {
    for (const char* name :
         {"SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURMD_NODENAME", "SLURM_STEP_ID"}) {
      unsetenv(name);
    }
  }
  void SetUp() override { Leave(); }
  void TearDown() override { Leave(); }
};

TEST_F(InAllocation, SlurmsHostsAreWantedUnlessWeAreOnTheOnlyOne) {
  Enter("n[1-2]", "n1");
  EXPECT_TRUE(WantsSlurmHosts());
  Enter("far-away", "");
  EXPECT_TRUE(WantsSlurmHosts());
  Enter("n1", "n1");
  EXPECT_FALSE(WantsSlurmHosts());
  Enter(HostName().c_str(), "");
  EXPECT_FALSE(WantsSlurmHosts());
  Leave();
  EXPECT_FALSE(WantsSlurmHosts());
  EXPECT_THAT(ReadAllocation().status(), FailsWith("only inside an allocation"));
}

TEST_F(InAllocation, AStepKeepsToItselfButSallocsShellDoesNot) {
  Enter("n[1-2]", "n1");
  setenv("SLURM_STEP_ID", "0", /*replace=*/1);
  EXPECT_FALSE(WantsSlurmHosts());
  setenv("SLURM_STEP_ID", "4294967290", /*replace=*/1);
  EXPECT_TRUE(WantsSlurmHosts());
}

TEST_F(InAllocation, OnlyOtherNodesTakeSrun) {
  Enter("n[1-2]", "n1");
  EXPECT_THAT(OnHost({HostAccess::kSrun}, "n1", {"true"}), ElementsAre("true"));
  EXPECT_THAT(OnHost({HostAccess::kSrun}, "n2", {"true"}), Contains("--nodelist=n2"));
}

TEST(SrunPrefix, AStepOnOneNodeDoesNotAskForTheWholeJobsGpus) {
  for (const char* name : {"SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GRES", "SLURM_GPU_BIND"}) {
    setenv(name, "8", /*replace=*/1);
    EXPECT_THAT(SrunPrefix("n2"), Contains(name));
    unsetenv(name);
  }
}

}  // namespace

}  // namespace gradsync
