#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/job/jobs.h"
#include "tests/status_matchers.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class CheckpointFolderTest : public testing::Test {
 protected:
  CheckpointFolderTest() {
    job.output.out = fs::temp_directory_path() / absl::StrCat("gradsync-checkpoints-", getpid());
  }
  ~CheckpointFolderTest() override { fs::remove_all(job.output.out); }

  CheckpointFolder folder() const { return CheckpointFolder(job); }

  void Save(int step) {
    weights = {1.0F * step, 2};
    ASSERT_OK(folder().Save(step, tensors));
  }

  absl::Status Load(int step) {
    absl::Status described = folder().Describe(step).status();
    return described.ok() ? folder().Load(step, tensors) : described;
  }

  Job job =
      JobOfFlags("train --model mlp --data synthetic --optimizer sgd --steps 100 --workers 1");
  std::array<float, 2> weights{};
  std::array<int64_t, 1> epoch{};
  const CheckpointTensors tensors = {{{{"weight", {2}}, ViewOf(weights)}},
                                     {{{"epoch", {}, DataType::kInt64}, ViewOf(epoch)}}};
};

TEST_F(CheckpointFolderTest, KeepsTheLastFewUpToTheStepSaved) {
  for (const int step : {5, 10, 20, 90}) Save(step);
  EXPECT_THAT(folder().Steps(), ElementsAre(90, 20, 10));
  for (const int step : {20, 30}) Save(step);
  EXPECT_THAT(folder().Steps(), ElementsAre(90, 30, 20, 10));
  ASSERT_OK(Load(10));
  EXPECT_THAT(weights, ElementsAre(10, 2));
}

TEST_F(CheckpointFolderTest, OneJobHasItAtATime) {
  {
    CheckpointFolder first = folder();
    EXPECT_OK(first.Claim());
    EXPECT_THAT(folder().Claim(), FailsWith("another job is using"));
  }
  EXPECT_OK(folder().Claim());
}

TEST_F(CheckpointFolderTest, AnyChangedOrMissingFileIsNamedAndChangesNoTensor) {
  for (const char* name :
       {"checkpoint.json", "model.safetensors", "training.safetensors", "checksums.xxh128"}) {
    Save(7);
    weights = {};
    const fs::path file = folder().PathOf(7) / name;
    std::fstream(file, std::ios::in | std::ios::out).seekp(-2, std::ios::end).put('!');
    EXPECT_THAT(Load(7), FailsWith("step-0000000007 is damaged"));
    fs::remove(file);
    EXPECT_THAT(Load(7), FailsWith(name));
    EXPECT_THAT(weights, ElementsAre(0, 0));
  }
}

TEST_F(CheckpointFolderTest, RefusesAnotherModelOptimizerOrAnEarlierEnd) {
  Save(50);
  ImageModel& model = std::get<ImageModel>(job.workload);
  job.steps = 49;
  EXPECT_THAT(Load(50), FailsWith("beyond this job's 49 steps"));
  model.training.epochs = 1;
  job.workers = 2;
  model.batch_size = 3;
  EXPECT_THAT(Load(50), FailsWith("with --epochs a step must keep its size"));
  model.training.optimizer = OptimizerKind::kAdam;
  EXPECT_THAT(Load(50), FailsWith("it was trained with --optimizer sgd, not adam"));
  model.model = "vgg16";
  EXPECT_THAT(Load(50), FailsWith("it was trained with --model mlp, not vgg16"));
  EXPECT_TRUE(absl::IsInvalidArgument(Load(50)));
}

}  // namespace

}  // namespace gradsync
