#include <map>
#include <string>
#include <vector>

#include "gradsync/kv_store.h"
#include "runtime/rank_placement.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using Variables = std::map<std::string, std::string>;

EnvironmentLookup LookupIn(const Variables& set) {
  return [set](const char* name) {
    const auto found = set.find(name);
    return found == set.end() ? nullptr : found->second.c_str();
  };
}

absl::StatusOr<std::optional<RankPlacement>> Detect(const Variables& set) {
  return DetectRankPlacement(LookupIn(set));
}

// The placement of a process for which one launcher set `outer`, and a second then set `inner`.
RankPlacement DetectNested(const Variables& outer, Variables inner) {
  inner.insert(outer.begin(), outer.end());
  const std::vector ancestors = {LookupIn(inner), LookupIn(outer), LookupIn({})};
  return **DetectRankPlacement(LookupIn(inner), ancestors);
}

Variables FromMpirun() {
  return {{"OMPI_COMM_WORLD_RANK", "1"},
          {"OMPI_COMM_WORLD_SIZE", "4"},
          {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
}

TEST(RankPlacement, MpichsMpirunGivesTheRanksButNoMpiEvenThroughSrun) {
  const Variables set = {{"PMI_RANK", "3"},        {"PMI_SIZE", "4"},      {"MPI_LOCALRANKID", "1"},
                         {"MPI_LOCALNRANKS", "2"}, {"SLURM_STEP_ID", "0"}, {"SLURM_LOCALID", "0"}};
  EXPECT_THAT(**Detect(set), testing::FieldsAre(3, 4, false, false, 1, 2));
}

TEST(RankPlacement, TheInnerOfTwoLaunchersCounts) {
  const Variables plain = {
      {"RANK", "5"}, {"WORLD_SIZE", "12"}, {"LOCAL_RANK", "2"}, {"LOCAL_WORLD_SIZE", "3"}};
  Variables torchrun = plain;
  torchrun["TORCHELASTIC_RUN_ID"] = "none";
  for (const Variables& other : {plain, torchrun}) {
    EXPECT_THAT(DetectNested(FromMpirun(), other), testing::FieldsAre(5, 12, false, false, 2, 3));
    EXPECT_THAT(DetectNested(other, FromMpirun()), testing::FieldsAre(1, 4, true, false, 1, 2));
  }
}

TEST(RankPlacement, TorchrunWithinMpirunCountsEvenWhereTheirRanksAgree) {
  const Variables torchrun = {{"RANK", "1"}, {"WORLD_SIZE", "4"}, {"TORCHELASTIC_RUN_ID", "7"}};
  EXPECT_FALSE(DetectNested(FromMpirun(), torchrun).has_mpi);
}

TEST(RankPlacement, AScriptThatSetsRankForAnotherLibraryKeepsMpiruns) {
  for (const char* workers : {"1", "4"}) {
    const RankPlacement placement =
        DetectNested(FromMpirun(), {{"RANK", "0"}, {"WORLD_SIZE", workers}});
    EXPECT_THAT(placement, testing::FieldsAre(1, 4, true, false, 1, 2));
  }
}

TEST(RankPlacement, SrunIsALauncherButABatchScriptOrSallocIsNot) {
  std::map<std::string, std::string> set = {{"SLURM_PROCID", "2"}, {"SLURM_STEP_NUM_TASKS", "3"}};
  EXPECT_FALSE(Detect(set)->has_value());
  set["SLURM_STEP_ID"] = "4294967290";
  EXPECT_FALSE(Detect(set)->has_value());
  set["SLURM_STEP_ID"] = "0";
  EXPECT_EQ((*Detect(set))->rank, 2);
  EXPECT_FALSE((*Detect(set))->has_mpi);
  set["PMIX_RANK"] = "2";
  EXPECT_TRUE((*Detect(set))->has_mpi);
}

TEST(RankPlacement, ATerminalFromSrunIsNoRankButTheStepsStartedInItAre) {
  std::map<std::string, std::string> set = {{"SLURM_STEP_ID", "0"},
                                            {"SLURM_PTY_PORT", "40000"},
                                            {"SLURM_PROCID", "0"},
                                            {"SLURM_STEP_NUM_TASKS", "1"}};
  EXPECT_FALSE(Detect(set)->has_value());
  set["SLURM_STEP_NUM_TASKS"] = "2";
  EXPECT_TRUE(Detect(set)->has_value());
}

TEST(RankPlacement, TheLocalRankIsTheInnermostLaunchers) {
  std::map<std::string, std::string> set = {{"RANK", "5"}, {"WORLD_SIZE", "8"}};
  EXPECT_EQ((*Detect(set))->local_rank, std::nullopt);
  EXPECT_EQ((*Detect(set))->gpu_rank(), 5);
  set["SLURM_LOCALID"] = "1";
  EXPECT_EQ((*Detect(set))->local_rank, 1);
  set["LOCAL_RANK"] = "2";
  EXPECT_EQ((*Detect(set))->local_rank, 2);
  set["OMPI_COMM_WORLD_LOCAL_RANK"] = "3";
  EXPECT_EQ((*Detect(set))->local_rank, 3);
  set["OMPI_COMM_WORLD_LOCAL_RANK"] = "-1";
  EXPECT_THAT(Detect(set).status(), FailsWith("OMPI_COMM_WORLD_LOCAL_RANK is -1"));
}

TEST(RankPlacement, RefusesHalfAPairOrARankOutOfRange) {
  EXPECT_THAT(Detect({{"RANK", "1"}}).status(), FailsWith("WORLD_SIZE is unset"));
  EXPECT_THAT(Detect({{"RANK", "2"}, {"WORLD_SIZE", "2"}}).status(), FailsWith("RANK is 2"));
}

TEST(Create, WithNoLauncherIsAJobOfOne) {
  const auto store = KVStore::Create({});
  ASSERT_OK(store.status());
  EXPECT_EQ((*store)->workers(), 1);
  ASSERT_OK((*store)->Init({{"w", {2}}}));
  std::vector<float> values = {1, 2};
  EXPECT_OK((*store)->PushPull("w", ViewOf(values), Reduce::kMean).Wait());
  EXPECT_THAT(values, testing::ElementsAre(1, 2));
  EXPECT_THAT((*store)->PushPull("typo", ViewOf(values), Reduce::kMean).Wait(),
              FailsWith("key 'typo' on rank 0 was never given to Init"));
}

TEST(Create, SaysWhatRanksLackToFindEachOther) {
  const auto error = [](const Options& options) { return KVStore::Create(options).status(); };
  EXPECT_THAT(error({.rank = 0, .workers = 2}), FailsWith("start them with mpirun"));
  EXPECT_THAT(error({.mode = Mode::kPs, .rank = 0, .workers = 2}), FailsWith("need a coordinator"));
  EXPECT_THAT(error({.rank = 2, .workers = 2}), FailsWith("no rank 2"));
  EXPECT_THAT(error({.chunk_bytes = 12}), FailsWith("multiple of 8"));
}

}  // namespace

}  // namespace gradsync
