#include "data/safetensors.h"

#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using testing::ElementsAre;

std::string SafetensorsOf(const std::vector<NamedTensor>& tensors) {
  std::string file;
  WriteSafetensors(tensors, [&](std::string_view bytes) { file += bytes; });
  return file;
}

absl::Status ReadInto(const std::string& file, const std::vector<NamedTensor>& tensors) {
  std::istringstream stream(file);
  return ReadSafetensors(stream, tensors);
}

TEST(Safetensors, ChannelsLastTensorsAreRowMajorInTheFile) {
  std::vector<float> memory(12);
  std::iota(memory.begin(), memory.end(), 0);
  const TensorSpec spec = {"w", {2, 3, 1, 2}};
  const std::string file = SafetensorsOf({{spec, ViewOf(memory), /*channels_last=*/true}});
  std::vector<float> read(12);
  ASSERT_OK(ReadInto(file, {{spec, ViewOf(read)}}));
  EXPECT_THAT(read, ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
  ASSERT_OK(ReadInto(file, {{spec, ViewOf(read), /*channels_last=*/true}}));
  EXPECT_EQ(read, memory);
}

TEST(Safetensors, NamesATensorThatDiffers) {
  std::vector<float> values(4);
  const std::string file = SafetensorsOf({{{"a", {4}}, ViewOf(values)}});
  EXPECT_THAT(ReadInto(file, {{{"a", {2, 2}}, ViewOf(values)}}),
              FailsWith(R"(its a is {"dtype":"F32","shape":[4]})"));
  EXPECT_THAT(ReadInto(file, {{{"b", {4}}, ViewOf(values)}}), FailsWith("it lacks b"));
  EXPECT_THAT(ReadInto(file, {}), FailsWith("it has a, which this job lacks"));
}

TEST(Safetensors, RefusesEveryTruncationAndSurvivesEveryChangedByte) {
  std::vector<float> values(4);
  const std::vector<NamedTensor> tensors = {{{"a", {4}}, ViewOf(values)}};
  const std::string file = SafetensorsOf(tensors);
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_TRUE(absl::IsDataLoss(ReadInto(file.substr(0, size), tensors))) << size;
    for (const char byte : {'\0', '9', '[', '-', '\xFF'}) {
      const absl::Status status = ReadInto(std::string(file).replace(size, 1, 1, byte), tensors);
      EXPECT_TRUE(status.ok() || absl::IsDataLoss(status) || absl::IsFailedPrecondition(status))
          << status;
    }
  }
}

}  // namespace
}  // namespace gradsync
