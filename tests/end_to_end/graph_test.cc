#include <algorithm>
#include <csignal>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ContainsRegex;
using testing::DoubleNear;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pointwise;
using testing::Property;

auto WarnsOf(const std::string& code) { return Contains(Property(&v1::Warning::code, code)); }

class GraphJob : public testing::Test {
 protected:
  std::string Train(const std::string& flags, const std::string& launcher = "") const {
    return absl::StrCat("GRADSYNC_CACHE=", folder / "cache", " ", launcher,
                        " gradsync train --model graphsage ", flags);
  }

  std::string Out() const { return " --out " + folder / "out"; }

  // Two rings of 8 nodes, of which only the first has training nodes.
  std::string TwoRings() const {
    std::string edges = "from,to\n";
    std::string features;
    std::string labels;
    for (int node = 0; node < 16; ++node) {
      absl::StrAppend(&edges, node, ",", node / 8 * 8 + (node + 1) % 8, "\n");
      absl::StrAppend(&features, node % 2, ",", node / 16.0, "\n");
      absl::StrAppend(&labels, node % 2, "\n");
    }
    for (const char* below : {"rings/raw", "rings/split/a"}) fs::create_directories(folder / below);
    folder.Write("rings/raw/edge.csv", edges);
    folder.Write("rings/raw/node-feat.csv", features);
    folder.Write("rings/raw/node-label.csv", labels);
    folder.Write("rings/split/a/train.csv", "0\n1\n2\n");
    folder.Write("rings/split/a/test.csv", "9\n10\n");
    return " --data " + folder / "rings";
  }

  TempFolder folder;
};

class GraphJobInMode : public GraphJob, public testing::WithParamInterface<std::string> {
 protected:
  std::string Pipelined(const std::string& flags) const {
    return Train(absl::StrCat("--nodes 600 --layers 3 --workers 3 --pipeline on --smoothing 0.5 ",
                              "--deterministic --mode ", GetParam(), " ", flags));
  }
};

TEST_P(GraphJobInMode, AKilledRankIsNamedAndThePipelinedRunResumesToTheSameDigests) {
  Program killed(Pipelined("--steps 100000000 --eval-every 3 --checkpoint-every 5" + Out()));
  const pid_t victim = killed.AwaitDescendant("internal worker 1");
  ASSERT_NE(victim, 0);
  const auto latest = [&] {
    int step = 0;
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(folder / "out/checkpoints", ignored)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("step-")) step = std::max(step, std::stoi(name.substr(5)));
    }
    return step;
  };
  while (latest() == 0) ASSERT_EQ(killed.Wait(absl::Milliseconds(5)), -1) << killed.err();
  kill(victim, SIGKILL);
  ASSERT_EQ(killed.Wait(), 1);
  EXPECT_THAT(killed.err(), ContainsRegex("worker 1 on .+ was killed by signal 9"));
  EXPECT_THAT(killed.Leftovers(), IsEmpty());

  const int saved = latest();
  const std::string job = Pipelined(absl::StrCat("--eval-every 3 --steps ", saved + 12));
  const v1::Run whole = RunOf(job);
  const v1::Run resumed = RunOf(job + Out() + " --resume");
  EXPECT_EQ(resumed.resumed_steps(), saved);
  EXPECT_THAT(resumed.weight_digests(), ElementsAreArray(whole.weight_digests()));
  EXPECT_THAT(resumed.losses(), ElementsAreArray(whole.losses()));
  EXPECT_EQ(resumed.best_step(), whole.best_step());
  EXPECT_EQ(resumed.test_accuracy(), whole.test_accuracy());
  EXPECT_THAT(resumed.warnings(), Not(WarnsOf("pipeline_restarted")));
}

TEST_P(GraphJobInMode, AFrozenRankIsNamed) {
  Program job(Pipelined("--steps 100000000 --eval-every 0 --timeout 3s"));
  ASSERT_TRUE(job.AwaitMessage("loss"));
  kill(job.AwaitDescendant("internal worker 2"), SIGSTOP);
  EXPECT_EQ(job.Wait(absl::Seconds(30)), 1);
  EXPECT_THAT(job.err(), ContainsRegex("worker 2 on .+ has been silent for 3s"));
  EXPECT_THAT(job.Leftovers(), IsEmpty());
}

TEST_P(GraphJobInMode, PartsWithoutABoundaryTrainingNodesOrAnyNodesWork) {
  const std::string flags = "--dropout 0 --steps 10 --mode " + GetParam() + TwoRings();
  const v1::Run alone = RunOf(Train(flags + " --workers 1"));
  const v1::Run apart = RunOf(Train(flags + " --workers 2 --pipeline on" + Out()));
  EXPECT_EQ(apart.partition().cut_edges(), 0);
  EXPECT_EQ(
      apart.partition().parts(0).training_nodes() * apart.partition().parts(1).training_nodes(), 0);
  EXPECT_THAT(apart.losses(), Pointwise(DoubleNear(1e-5), alone.losses()));
  EXPECT_EQ(apart.test_accuracy(), alone.test_accuracy());

  const std::string tiny = "--dropout 0 --steps 4 --nodes 5 --edges 5 --mode " + GetParam();
  const v1::Run crowded = RunOf(Train(tiny + " --workers 4"));
  EXPECT_THAT(crowded.partition().parts(), Contains(Property(&v1::Partition::Part::nodes, 0)));
  EXPECT_THAT(crowded.losses(),
              Pointwise(DoubleNear(1e-5), RunOf(Train(tiny + " --workers 1")).losses()));
}

TEST_P(GraphJobInMode, RanksStartedByHandOrByMpirunSwapToo) {
  const std::string flags = "--nodes 600 --steps 6 --pipeline on --json --mode " + GetParam();
  const std::string by_hand = flags + " --coordinator " + FreeAddress();
  Program second(Train(by_hand, "RANK=1 WORLD_SIZE=2"));
  const v1::Run run = Program(Train(by_hand, "RANK=0 WORLD_SIZE=2")).Result().runs(0);
  EXPECT_EQ(second.Wait(), 0);
  EXPECT_GT(run.boundary_bytes_per_step(), 0);
  EXPECT_THAT(Program(Train(flags, "mpirun -n 2")).Result().runs(0).weight_digests(),
              ElementsAreArray(run.weight_digests()));
}

INSTANTIATE_TEST_SUITE_P(Modes, GraphJobInMode, testing::Values("allreduce", "ps"),
                         [](const auto& mode) { return mode.param; });

TEST_F(GraphJob, AResumeOnAnotherPartitionKeepsTheWeightsAndTheBestStepButNotTheStaleValues) {
  const std::string job = Train("--nodes 600 --pipeline on --resume" + Out());
  const v1::Run first = RunOf(job + " --workers 2 --mode ps --servers 1 --steps 20");
  const v1::Run second = RunOf(job + " --workers 3 --steps 21 --lr 0");
  EXPECT_THAT(second.warnings(), WarnsOf("pipeline_restarted"));
  EXPECT_EQ(second.weight_digests(0), first.weight_digests(0));
  EXPECT_EQ(second.best_step(), first.best_step());
  EXPECT_THAT(second.warnings(), Not(WarnsOf("graph_changed")));
  const v1::Run another_graph = RunOf(job + " --workers 1 --steps 22 --seed 7");
  EXPECT_THAT(another_graph.warnings(), WarnsOf("graph_changed"));
  EXPECT_EQ(another_graph.best_step(), 22);
  Program wider(job + " --steps 30 --hidden 20");
  EXPECT_EQ(wider.Wait(), 2);
  EXPECT_THAT(wider.err(), HasSubstr("it was trained with --layers 2 --hidden 16"));
}

TEST_F(GraphJob, DamagedStaleValuesSendAResumeToTheCheckpointBefore) {
  const std::string job =
      Train("--nodes 600 --workers 2 --pipeline on --checkpoint-every 4 --resume" + Out());
  RunOf(job + " --steps 8");
  fs::resize_file(folder / "out/checkpoints/step-0000000008/stale.safetensors", 50);
  const v1::Run resumed = RunOf(job + " --steps 9");
  EXPECT_EQ(resumed.resumed_steps(), 4);
  EXPECT_THAT(resumed.warnings(), WarnsOf("checkpoint_damaged"));
}

TEST_F(GraphJob, RanksWithDifferentGraphsFailAtOnce) {
  const std::string flags = "--nodes 600 --coordinator " + FreeAddress();
  Program second(Train(flags + " --edges 5000", "RANK=1 WORLD_SIZE=2"));
  Program first(Train(flags, "RANK=0 WORLD_SIZE=2"));
  EXPECT_GT(first.Wait(), 0);
  EXPECT_GT(second.Wait(), 0);
  EXPECT_THAT(first.err(), HasSubstr("graphs or partitions differ"));
}

TEST_F(GraphJob, BadDataIsRefusedBeforeAnyWorkerStarts) {
  const std::string job = Train(TwoRings());
  folder.Write("rings/raw/edge.csv", "1,0\n1,16\n");
  Program refused(job);
  EXPECT_EQ(refused.Wait(), 2);
  EXPECT_EQ(refused.err(),
            absl::StrCat("gradsync: ", folder / "rings/raw/edge.csv",
                         ": line 2: node 16 is out of range: ids go from 0 to 15\n"));
}

}  // namespace
}  // namespace gradsync
