#include <string>
#include <vector>

#include "compare/plan.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using testing::ElementsAre;

v1::Job Sweep(const std::vector<int>& workers, const std::string& device = "auto") {
  v1::Job job;
  job.set_model("mlp");
  job.set_batch_size(1);
  job.set_device(device);
  job.set_algorithm("auto");
  job.mutable_sweep()->add_mode("allreduce");
  job.mutable_sweep()->mutable_workers()->Assign(workers.begin(), workers.end());
  return job;
}

absl::StatusOr<Plan> PlanWith(const absl::StatusOr<int>& gpus, const v1::Job& job) {
  return MakePlan(v1::Assignment::TASK_MEASURE, job,
                  {.capacity = 64, .training_samples = 1000, .gpu_capacity = gpus});
}

std::vector<std::string> RunIds(const Plan& plan) {
  std::vector<std::string> ids(plan.jobs.size());
  for (int i = 0; i < std::ssize(ids); ++i) ids[i] = RunId(plan, i);
  return ids;
}

TEST(Device, AutoIsCudaOnlyIfEveryWorkerOfTheSweepHasAGpuOfItsOwn) {
  const Plan fitting = PlanWith(4, Sweep({2, 4})).value();
  for (const v1::Job& job : fitting.jobs) {
    EXPECT_EQ(job.device(), "cuda");
    EXPECT_EQ(job.transport(), "auto");
  }
  const Plan too_many = PlanWith(4, Sweep({2, 5})).value();
  for (const v1::Job& job : too_many.jobs) EXPECT_EQ(job.device(), "cpu");
  EXPECT_EQ(PlanWith(1, Sweep({}))->jobs[0].device(), "cpu");
  EXPECT_EQ(PlanWith(4, Sweep({2}, "cpu"))->jobs[0].device(), "cpu");
}

TEST(Device, TheDefaultWorkersAreTheGpus) {
  EXPECT_THAT(RunIds(*PlanWith(8, Sweep({}))),
              ElementsAre("baseline", "allreduce-2w", "allreduce-8w"));
}

TEST(Device, AProgramChoosesForItselfWhereverThereIsAGpu) {
  v1::Job job = Sweep({});
  job.clear_model();
  job.add_command("python");
  const Plan shared = PlanWith(1, job).value();
  EXPECT_THAT(RunIds(shared), ElementsAre("baseline", "allreduce-2w"));
  EXPECT_EQ(shared.jobs[1].device(), "auto");
  EXPECT_EQ(shared.jobs[1].transport(), "tcp");
  EXPECT_EQ(PlanWith(4, job)->jobs.back().workers(), 4);
  EXPECT_EQ(PlanWith(0, job)->jobs[1].device(), "auto") << "only the first host has no GPU";
  EXPECT_EQ(PlanWith(absl::NotFoundError("no driver"), job)->jobs[1].device(), "cpu");
  job.set_device("cpu");
  EXPECT_EQ(PlanWith(4, job)->jobs.back().workers(), 64);
}

TEST(Device, WhatIsMissingIsNamed) {
  const absl::Status none = absl::NotFoundError("there is no NVIDIA driver");
  EXPECT_THAT(PlanWith(none, Sweep({2}, "cuda")).status(),
              FailsWith("--device cuda: there is no NVIDIA driver"));
  v1::Job job = Sweep({2}, "cuda");
  EXPECT_OK(PlanWith(1, job).status());
  job.set_algorithm("nccl");
  job.set_device("auto");
  EXPECT_THAT(PlanWith(none, job).status(), FailsWith("--algorithm nccl: there is no NVIDIA"));
  job.set_device("cpu");
  EXPECT_THAT(PlanWith(2, job).status(), FailsWith("--algorithm nccl needs --device cuda"));
}

TEST(Precision, EachHasABaselineAndFp16TheOverlapInForce) {
  v1::Job job = Sweep({2}, "cpu");
  for (const char* precision : {"fp32", "fp16"}) job.mutable_sweep()->add_precision(precision);
  for (const char* overlap : {"full", "backward"}) job.mutable_sweep()->add_overlap(overlap);
  EXPECT_THAT(RunIds(*PlanWith(0, job)),
              ElementsAre("baseline-fp32", "baseline-fp16", "allreduce-2w",
                          "allreduce-2w-ov-backward-fp16", "allreduce-2w-ov-backward"));
}

}  // namespace

}  // namespace gradsync
