#include <google/protobuf/json/json.h>
#include <google/protobuf/struct.pb.h>

#include <map>
#include <set>
#include <string>

#include "base/text_file.h"
#include "job/profile.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

TEST(Replay, ARecordedProfileReplaysInBothModes) {
  const TempFolder folder;
  Program record("gradsync profile --model mlp --batch-size 8 --out " + folder / "mlp");
  ASSERT_EQ(record.Wait(), 0) << record.err();
  const std::string path = folder / "mlp/profile.json";
  const absl::StatusOr<v1::Profile> profile = ParseProfile(*ReadTextFile(path), path);
  ASSERT_OK(profile.status());
  ASSERT_THAT(profile->layers(), SizeIs(3));
  EXPECT_THAT(profile->layers(0).elements(), ElementsAre(784 * 256, 256));
  for (const v1::Profile::Layer& layer : profile->layers()) {
    EXPECT_GT(std::min({layer.forward_ms(), layer.backward_ms(), layer.update_ms()}), 0);
  }

  const v1::Result result =
      Program("gradsync compare --workers 3 --step-time 50ms --json --profile " + path).Result();
  ASSERT_THAT(result.runs(), SizeIs(2));
  for (const v1::Run& run : result.runs()) {
    EXPECT_EQ(run.source(), "replayed");
    EXPECT_EQ(run.config().batch_size(), 8);
    EXPECT_EQ(run.parameters(), ParametersOf(*profile));
    EXPECT_GT(run.step_seconds(), 0.04);
  }
}

TEST(Trace, HasEveryRanksLayersChunksAndWaits) {
  const TempFolder folder;
  RunOf(
      "gradsync train --model mlp --workers 2 --steps 4 --overlap none --straggler 1:20 --trace " +
      folder / "t.json");
  google::protobuf::Struct trace;
  ASSERT_OK(google::protobuf::json::JsonStringToMessage(*ReadTextFile(folder / "t.json"), &trace));
  std::map<double, std::set<std::string>> categories;
  for (const auto& event : trace.fields().at("traceEvents").list_value().values()) {
    const auto& fields = event.struct_value().fields();
    if (fields.at("ph").string_value() != "X") continue;
    categories[fields.at("pid").number_value()].insert(fields.at("cat").string_value());
    EXPECT_GE(fields.at("ts").number_value(), 0);
  }
  ASSERT_THAT(categories, SizeIs(2));
  EXPECT_THAT(categories.begin()->second,
              ElementsAre("backward", "chunk", "forward", "update", "wait"));
  // The straggler may find every sum ready, and never wait.
  std::set<std::string>& straggler = categories.rbegin()->second;
  straggler.erase("wait");
  EXPECT_THAT(straggler, ElementsAre("backward", "chunk", "forward", "update"));
}

TEST(StrongScaling, EveryWorkerCountTakesTheSameSteps) {
  const v1::Result result =
      Program(
          "gradsync compare --model mlp --mode ps --workers 2,3 --global-batch-size 24 "
          "--repeats 1 --json")
          .Result();
  EXPECT_EQ(result.baseline().config().batch_size(), 24);
  ASSERT_THAT(result.runs(), SizeIs(2));
  EXPECT_EQ(result.runs(1).config().batch_size(), 8);
  EXPECT_THAT(result.runs(0).losses(),
              testing::Pointwise(testing::DoubleNear(1e-4), result.runs(1).losses()));
  for (const v1::Run& run : result.runs()) {
    EXPECT_NEAR(run.efficiency(),
                run.samples_per_second() / run.workers() / run.baseline_samples_per_second(), 1e-9);
  }
}

}  // namespace

}  // namespace gradsync
