#include "data/workload_data.h"

#include "tests/data/graph/graph_folder.h"

namespace gradsync {
namespace {

using WorkloadData = GraphFolder;

absl::Status FillInThisProcess(const v1::PartitionRequest& request) {
  return GraphCache::Open(request).value().Fill();
}

TEST_F(WorkloadData, AGraphIsCountedInNodesAndIdentifiedByItsContent) {
  const Job job = {.workload = GraphModel{.training = {.data = data}}};
  const std::string files = QuickFingerprintOf(job).value();
  EXPECT_EQ(CountTrainingSamples(job, FillInThisProcess).value(), 4);
  const std::string content = InputsOfWorkload(job, FillInThisProcess).value().data();
  Write("split/a/train.csv", "1\n");
  EXPECT_NE(QuickFingerprintOf(job).value(), files);
  EXPECT_NE(InputsOfWorkload(job, FillInThisProcess).value().data(), content);
}

TEST_F(WorkloadData, SyntheticDataIsNoInputButDiffersByItsSeed) {
  const Training training = {.data = "synthetic"};
  for (const Workload& workload : {Workload(ImageModel{"mlp", training}),
                                   Workload(GraphModel{.training = training, .nodes = 50})}) {
    const Job job = {.workload = workload};
    EXPECT_GT(CountTrainingSamples(job, /*fill=*/nullptr).value(), 0);
    EXPECT_EQ(InputsOfWorkload(job, /*fill=*/nullptr).value().data(), "");
    EXPECT_NE(QuickFingerprintOf(job).value(),
              QuickFingerprintOf({.workload = workload, .seed = 1}).value());
  }
}

TEST_F(WorkloadData, AProfilesIdentityIgnoresTheStepTime) {
  const auto identity = [](const Replay& replay) {
    return InputsOfWorkload({.workload = replay}, /*fill=*/nullptr).value().profile();
  };
  EXPECT_EQ(identity({"vgg16"}), identity({"vgg16", absl::Seconds(3)}));
  EXPECT_NE(identity({"vgg16"}), identity({"resnet50"}));
}

}  // namespace
}  // namespace gradsync
