#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/status_matchers.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/checkpoint/safetensors.h"

namespace gradsync {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

std::string FileOf(const std::vector<NamedTensor>& tensors) {
  std::string file;
  WriteSafetensors(tensors, [&](std::string_view bytes) { file += bytes; });
  return file;
}

absl::Status Read(const std::string& file, const std::vector<NamedTensor>& tensors) {
  std::istringstream stream(file);
  return ReadSafetensors(stream, tensors);
}

TEST(Safetensors, ChannelsLastTensorsAreRowMajorInTheFile) {
  std::vector<float> memory(12);
  std::iota(memory.begin(), memory.end(), 0);
  const TensorSpec spec = {"w", {2, 3, 1, 2}};
  const std::string file = FileOf({{spec, ViewOf(memory), /*channels_last=*/true}});
  std::vector<float> read(12);
  ASSERT_OK(Read(file, {{spec, ViewOf(read)}}));
  EXPECT_THAT(read, ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
  ASSERT_OK(Read(file, {{spec, ViewOf(read), /*channels_last=*/true}}));
  EXPECT_EQ(read, memory);
}

TEST(Safetensors, NamesATensorThatDiffers) {
  std::vector<float> values(4);
  const std::string file = FileOf({{{"a", {4}}, ViewOf(values)}});
  EXPECT_THAT(Read(file, {{{"a", {2, 2}}, ViewOf(values)}}),
              FailsWith(R"(its a is {"dtype":"F32","shape":[4]})"));
  EXPECT_THAT(Read(file, {{{"b", {4}}, ViewOf(values)}}), FailsWith("it lacks b"));
  EXPECT_THAT(Read(file, {}), FailsWith("it has a, which this job lacks"));
}

TEST(Safetensors, RefusesEveryTruncationAndSurvivesEveryChangedByte) {
  std::vector<float> values(4);
  const std::vector<NamedTensor> tensors = {{{"a", {4}}, ViewOf(values)}};
  const std::string file = FileOf(tensors);
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_TRUE(absl::IsDataLoss(Read(file.substr(0, size), tensors))) << size;
    for (const char byte : {'\0', '9', '[', '-', '\xFF'}) {
      const absl::Status status = Read(std::string(file).replace(size, 1, 1, byte), tensors);
      EXPECT_TRUE(status.ok() || absl::IsDataLoss(status) || absl::IsFailedPrecondition(status))
          << status;
    }
  }
}

class CheckpointFolderTest : public testing::Test {
 protected:
  CheckpointFolderTest() {
    job.set_out(fs::temp_directory_path() / absl::StrCat("gradsync-checkpoints-", getpid()));
    job.set_model("mlp");
    job.set_optimizer("sgd");
    job.set_steps(100);
  }
  ~CheckpointFolderTest() override { fs::remove_all(job.out()); }

  CheckpointFolder folder() const { return CheckpointFolder(job); }

  void Save(int step) {
    weights = {1.0F * step, 2};
    ASSERT_OK(folder().Save(step, tensors));
  }

  absl::Status Load(int step) {
    absl::Status described = folder().Describe(step).status();
    return described.ok() ? folder().Load(step, tensors) : described;
  }

  v1::Job job;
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
  job.set_steps(49);
  EXPECT_THAT(Load(50), FailsWith("beyond this job's 49 steps"));
  job.set_epochs(1);
  job.set_workers(2);
  job.set_batch_size(3);
  EXPECT_THAT(Load(50), FailsWith("with --epochs a step must keep its size"));
  job.set_optimizer("adam");
  EXPECT_THAT(Load(50), FailsWith("it is of --optimizer sgd, not adam"));
  job.set_model("vgg16");
  EXPECT_THAT(Load(50), FailsWith("it is of --model mlp, not vgg16"));
  EXPECT_TRUE(absl::IsInvalidArgument(Load(50)));
}

}  // namespace

}  // namespace gradsync
