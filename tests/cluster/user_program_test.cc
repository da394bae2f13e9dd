#include "cluster/user_program.h"

#include <filesystem>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/program.pb.h"
#include "runtime/argument.h"
#include "runtime/program_job.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

TEST(UserProgramTest, IsToldWhatTheCommandChoseAndNothingElse) {
  const Job job{.communication = {.mode = Ps{.servers = 2},
                                  .compression = Compression::kBFloat16,
                                  .transport = Transport::kTcp,
                                  .timeout = absl::Milliseconds(1500)},
                .placement = Lab{},
                .workload = UserProgram{{"python", "train.py"}, std::filesystem::current_path(), 8},
                .workers = 3,
                .steps = 20};
  ProcessSpec worker;
  ASSERT_OK(PrepareUserProgram({Task::kMeasure, job}, worker));
  EXPECT_THAT(worker.arguments, testing::ElementsAre("python", "train.py"));

  v1::ProgramAssignment told;
  ASSERT_TRUE(DecodeArgument(worker.environment[kAssignmentVariable], told));
  EXPECT_EQ(told.task(), v1::ProgramAssignment::TASK_MEASURE);
  EXPECT_EQ(told.mode(), "ps");
  EXPECT_EQ(told.servers(), 2);
  EXPECT_EQ(told.transport(), "tcp");
  EXPECT_EQ(told.timeout_ns(), 1'500'000'000);
  EXPECT_EQ(told.steps(), 20);
  EXPECT_EQ(told.global_batch(), 24);
  EXPECT_EQ(told.compression(), "bf16");
  EXPECT_EQ(told.overlap(), "");
  EXPECT_TRUE(told.in_lab());
  EXPECT_FALSE(told.may_spin());
}

}  // namespace
}  // namespace gradsync
