#include "job/settings.h"

#include <string>
#include <vector>

#include "base/text_file.h"
#include "cli/arguments.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "job/same_run.h"
#include "job/sweep.h"
#include "proto/job.pb.h"
#include "tests/job/jobs.h"

namespace gradsync {
namespace {

using testing::ElementsAre;

TEST(SettingsTable, EveryStoredFieldHasARowAndAMember) {
  // The one other field is the sweep.
  EXPECT_EQ(Settings().stored.size() + 1, v1::Job::descriptor()->field_count());
  EXPECT_EQ(Settings().swept.size(), v1::Sweep::descriptor()->field_count());
  EXPECT_EQ(Settings().by_name.size(), Settings().settings.size());
  for (const Setting& setting : Settings().settings) {
    EXPECT_EQ(setting.bindings.empty(), setting.stored_field == nullptr) << setting.name;
    if (!setting.axis) continue;
    EXPECT_NE(v1::Sweep::descriptor()->FindFieldByName(setting.stored_field->name()), nullptr);
  }
}

TEST(SettingsTable, NoCommandHasAFlagTwice) {
  for (const Flag& flag : Settings().flags) EXPECT_EQ(FindFlag(flag.name, flag.commands), &flag);
}

TEST(SettingsTable, TheFlagReferenceIsUpToDate) {
  const std::string arguments[] = {"help", "--markdown"};
  EXPECT_EQ(ReadTextFile(FLAGS_PAGE).value(), std::get<std::string>(*ParseCommandLine(arguments)))
      << "run: build/gradsync help --markdown > docs/flags.md";
}

TEST(SettingsTable, ASweepMultipliesEachJobByTheSettingsThatItHas) {
  const std::vector<Job> jobs =
      Expand(SweepOfFlags("compare --workers 2 --servers colocated,1 --algorithm tree --overlap "
                          "full,backward --precision fp16 --link 2gbit,1gbit"))
          .value();
  std::vector<std::string> ids;
  ids.reserve(jobs.size());
  for (const Job& job : jobs) ids.push_back(RunId(job));
  EXPECT_THAT(ids, ElementsAre("ps-2w-ov-backward-fp16-2gbit", "ps-2w-1s-ov-backward-fp16-2gbit",
                               "allreduce-2w-tree-ov-backward-fp16-2gbit",
                               "ps-2w-ov-backward-fp16-1gbit", "ps-2w-1s-ov-backward-fp16-1gbit",
                               "allreduce-2w-tree-ov-backward-fp16-1gbit"));
  EXPECT_EQ(RunId(jobs[0], /*names_link=*/false), "ps-2w-ov-backward-fp16");
  for (const Job& job : jobs) EXPECT_THAT(Expand(SweepOf(job)).value(), ElementsAre(job));
}

TEST(SettingsTable, ARowSaysWhichReuseItsSettingPrevents) {
  const Job earlier = JobOfFlags("train --link 1gbit");
  const Job now = JobOfFlags("train --link 2gbit --seed 1 --lr 0.5 --timeout 1s --out /x");
  const std::string link = "--link 1gbit, not 2gbit";
  const std::string seed = "--seed 0, not 1";
  const std::string lr = "--lr 0.01, not 0.5";
  EXPECT_THAT(DifferentSettings(earlier, now, Reuse::kCheckpoint), ElementsAre(seed));
  EXPECT_THAT(DifferentSettings(earlier, now, Reuse::kFinalCheckpoint), ElementsAre(seed, lr));
  EXPECT_THAT(DifferentSettings(earlier, now, Reuse::kBaselineTimings), ElementsAre(seed, lr));
  EXPECT_THAT(DifferentSettings(earlier, now, Reuse::kTimings), ElementsAre(link, seed, lr));
}

}  // namespace
}  // namespace gradsync
