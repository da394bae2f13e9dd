#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gradsync/tensor.h"
#include "gtest/gtest.h"
#include "job/job.h"
#include "job/model_catalog.h"
#include "models/model_trainer.h"
#include "worker/trainer.h"

namespace gradsync {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsSupersetOf;
using ::testing::Pair;

using Gradients = std::map<std::string, TensorView>;

MATCHER_P2(IsError, code, words, "") {
  return arg.code() == code && arg.message().find(words) != std::string_view::npos;
}

Job JobFor(std::string_view model, int batch_size = 8) {
  return {.workload = ImageModel{std::string(model), {.data = "synthetic"}, batch_size},
          .workers = 1,
          .seed = 7};
}

std::unique_ptr<Trainer> Make(const Job& job, int rank = 0) {
  return MakeModelTrainer(job, rank, /*fill=*/nullptr).value();
}

std::span<float> Floats(const TensorView& view) {
  return {static_cast<float*>(view.data), static_cast<size_t>(view.elements)};
}

std::vector<float> Copy(const TensorView& view) {
  return {Floats(view).begin(), Floats(view).end()};
}

std::map<std::string, NamedTensor> Parameters(const Trainer& trainer) {
  std::map<std::string, NamedTensor> parameters;
  for (const Stage& stage : trainer.stages()) {
    for (const NamedTensor& tensor : stage.parameters) parameters[tensor.spec.name] = tensor;
  }
  return parameters;
}

std::map<std::string, std::vector<int64_t>> Shapes(const Trainer& trainer) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& [name, tensor] : Parameters(trainer)) shapes[name] = tensor.spec.shape;
  return shapes;
}

void Forward(Trainer& trainer) {
  for (int stage = 0; stage < std::ssize(trainer.stages()); ++stage) {
    ASSERT_EQ(trainer.Forward(stage), absl::OkStatus());
  }
}

// Runs both passes and returns the loss.
double Differentiate(Trainer& trainer, Gradients* gradients = nullptr) {
  Forward(trainer);
  const auto keep = [&](int stage, int parameter, TensorView gradient) {
    if (gradients == nullptr) return;
    (*gradients)[trainer.stages()[stage].parameters[parameter].spec.name] = std::move(gradient);
  };
  return trainer.Backward(keep).value();
}

void Update(Trainer& trainer, double learning_rate) {
  for (int stage = 0; stage < std::ssize(trainer.stages()); ++stage) {
    ASSERT_EQ(trainer.Update(stage, learning_rate), absl::OkStatus());
  }
}

TEST(ImageTrainerTest, EveryModelHasItsPublishedParameterCount) {
  const std::map<std::string_view, int64_t> published = {
      {"vgg11", 132'863'336}, {"vgg13", 133'047'848},   {"vgg16", 138'357'544},
      {"vgg19", 143'667'240}, {"resnet50", 25'557'032}, {"vgg16-cifar", 14'728'266},
      {"mlp", 235'146}};
  for (const ModelInfo& model : kModels) {
    int64_t count = 0;
    for (const auto& [name, tensor] : Parameters(*Make(JobFor(model.name, 1)))) {
      count += tensor.values.elements;
    }
    EXPECT_THAT(published, Contains(Pair(model.name, count)));
  }
}

TEST(ImageTrainerTest, TensorsHavePyTorchsNamesAndShapes) {
  const std::unique_ptr<Trainer> resnet = Make(JobFor("resnet50", 1));
  const std::map<std::string, std::vector<int64_t>> some = {
      {"conv1.weight", {64, 3, 7, 7}},
      {"layer1.0.downsample.0.weight", {256, 64, 1, 1}},
      {"layer3.5.conv2.weight", {256, 256, 3, 3}},
      {"layer4.2.bn3.bias", {2048}},
      {"fc.weight", {1000, 2048}}};
  EXPECT_THAT(Shapes(*resnet), IsSupersetOf(some));
  const std::vector<NamedTensor> buffers = resnet->buffers();
  ASSERT_EQ(buffers.size(), 2 * 53);
  EXPECT_EQ(buffers.front().spec.name, "bn1.running_mean");
  EXPECT_EQ(buffers.back().spec.name, "layer4.2.bn3.running_var");
}

TEST(ImageTrainerTest, DeliversEveryGradientOnceAndLaterStagesFirst) {
  for (const char* model : {"mlp", "vgg16-cifar", "resnet50", "vgg11"}) {
    SCOPED_TRACE(model);
    const std::unique_ptr<Trainer> trainer = Make(JobFor(model, 1));
    std::map<std::string, int> deliveries;
    std::vector<int> order;
    const auto record = [&](int stage, int parameter, const TensorView& gradient) {
      const NamedTensor& tensor = trainer->stages()[stage].parameters[parameter];
      EXPECT_EQ(gradient.elements, tensor.values.elements);
      ++deliveries[tensor.spec.name];
      order.push_back(stage);
    };
    Forward(*trainer);
    ASSERT_EQ(trainer->Backward(record).status(), absl::OkStatus());
    for (const auto& [name, tensor] : Parameters(*trainer)) EXPECT_EQ(deliveries[name], 1) << name;
    EXPECT_TRUE(std::ranges::is_sorted(order, std::greater()));
  }
}

// Moves one parameter a little each way along its gradient, where the loss's slope is the
// gradient's norm. A gradient in another memory order than its parameter fails this too.
void ExpectFiniteDifferenceAgrees(const Job& job, const std::string& name) {
  constexpr double kDistance = 2e-3;
  Gradients gradients;
  Differentiate(*Make(job), &gradients);
  const std::span<float> gradient = Floats(gradients.at(name));
  const double norm =
      std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
  const auto loss_at = [&](double distance) {
    const std::unique_ptr<Trainer> trainer = Make(job);
    const std::span<float> values = Floats(Parameters(*trainer).at(name).values);
    for (size_t i = 0; i < values.size(); ++i) values[i] += distance * gradient[i] / norm;
    return Differentiate(*trainer);
  };
  const double slope = (loss_at(kDistance) - loss_at(-kDistance)) / (2 * kDistance);
  EXPECT_NEAR(slope / norm, 1, 0.03) << name;
}

TEST(ImageTrainerTest, GradientsAgreeWithFiniteDifferences) {
  for (const auto& [name, tensor] : Parameters(*Make(JobFor("mlp")))) {
    ExpectFiniteDifferenceAgrees(JobFor("mlp"), name);
  }
  ExpectFiniteDifferenceAgrees(JobFor("vgg16-cifar", 2), "features.40.weight");
}

TEST(ImageTrainerTest, AGradientOutlivesItsUpdateWhileItsViewIsHeld) {
  const std::unique_ptr<Trainer> trainer = Make(JobFor("mlp"));
  Gradients first;
  Differentiate(*trainer, &first);
  const std::vector<float> before = Copy(first.at("fc1.weight"));
  Update(*trainer, 0.1);
  Differentiate(*trainer);
  EXPECT_TRUE(Copy(first.at("fc1.weight")) == before);
}

// One element of a parameter, as a reference optimizer sees it.
struct Element {
  double value;
  double first_moment = 0;
  double second_moment = 0;
};

// Overwrites the gradients, as the step loop does, and follows `rule` beside the real optimizer.
// Steps count from 1.
void ExpectUpdatesFollow(
    const Job& job,
    const std::function<void(Element&, double gradient, double rate, int step)>& rule) {
  const std::unique_ptr<Trainer> trainer = Make(job);
  const std::map<std::string, NamedTensor> parameters = Parameters(*trainer);
  std::map<std::string, std::vector<Element>> reference;
  for (const auto& [name, tensor] : parameters) {
    for (const float value : Floats(tensor.values)) reference[name].push_back({value});
  }
  for (int step = 1; step <= 3; ++step) {
    const double rate = 0.1 / step;
    Gradients gradients;
    Differentiate(*trainer, &gradients);
    for (auto& [name, elements] : reference) {
      const std::span<float> gradient = Floats(gradients.at(name));
      for (size_t i = 0; i < elements.size(); ++i) {
        gradient[i] = (i + step) % 7 - 2.5;
        rule(elements[i], gradient[i] + TrainingOf(job.workload)->weight_decay * elements[i].value,
             rate, step);
      }
    }
    Update(*trainer, rate);
  }
  for (const auto& [name, elements] : reference) {
    const std::span<float> values = Floats(parameters.at(name).values);
    double worst = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double error = std::abs(values[i] - elements[i].value);
      if (std::isnan(error) || error > worst) worst = error;
    }
    EXPECT_LT(worst, 1e-6) << name;
  }
}

TEST(ImageTrainerTest, SgdMatchesAReference) {
  for (const double momentum : {0.0, 0.9}) {
    SCOPED_TRACE(momentum);
    Job job = JobFor("mlp");
    TrainingOf(job.workload)->momentum = momentum;
    TrainingOf(job.workload)->weight_decay = 0.05;
    ExpectUpdatesFollow(job, [&](Element& element, double gradient, double rate, int) {
      element.first_moment = momentum * element.first_moment + gradient;
      element.value -= rate * element.first_moment;
    });
  }
}

TEST(ImageTrainerTest, AdamMatchesAReference) {
  Job job = JobFor("mlp");
  TrainingOf(job.workload)->optimizer = OptimizerKind::kAdam;
  TrainingOf(job.workload)->weight_decay = 0.05;
  ExpectUpdatesFollow(job, [](Element& element, double gradient, double rate, int step) {
    element.first_moment = 0.9 * element.first_moment + 0.1 * gradient;
    element.second_moment = 0.999 * element.second_moment + 0.001 * gradient * gradient;
    const double mean = element.first_moment / (1 - std::pow(0.9, step));
    const double mean_square = element.second_moment / (1 - std::pow(0.999, step));
    element.value -= rate * mean / (std::sqrt(mean_square) + 1e-8);
  });
}

TEST(ImageTrainerTest, UpdatingAStageJustBeforeItsNextForwardChangesNothing) {
  const std::unique_ptr<Trainer> eager = Make(JobFor("mlp"));
  Differentiate(*eager);
  Update(*eager, 0.1);

  const std::unique_ptr<Trainer> lazy = Make(JobFor("mlp"));
  Differentiate(*lazy);
  for (int stage = 0; stage < std::ssize(lazy->stages()); ++stage) {
    ASSERT_EQ(lazy->Update(stage, 0.1), absl::OkStatus());
    ASSERT_EQ(lazy->Forward(stage), absl::OkStatus());
  }
  EXPECT_DOUBLE_EQ(lazy->Backward([](int, int, const TensorView&) {}).value(),
                   Differentiate(*eager));
}

TEST(ImageTrainerTest, InitialWeightsDependOnTheSeedAlone) {
  Job job = JobFor("mlp");
  const auto weights = [&](int rank) {
    return Copy(Parameters(*Make(job, rank)).at("fc2.weight").values);
  };
  const std::vector<float> alone = weights(0);
  job.workers = 3;
  EXPECT_TRUE(weights(2) == alone);
  job.seed = job.seed + (uint64_t{1} << 32);
  EXPECT_FALSE(weights(2) == alone);
}

TEST(ImageTrainerTest, DropoutFollowsTheStepSoThatAResumeRepeatsIt) {
  const auto first_loss_from = [](int64_t step) {
    const std::unique_ptr<Trainer> trainer = Make(JobFor("vgg11", 1));
    EXPECT_EQ(trainer->Resume(step), absl::OkStatus());
    return Differentiate(*trainer);
  };
  const double resumed = first_loss_from(7);
  EXPECT_EQ(first_loss_from(7), resumed);
  EXPECT_NE(first_loss_from(0), resumed);
}

TEST(ImageTrainerTest, AGradientThatIsNotFiniteIsNamedWithItsStep) {
  Job job = JobFor("mlp");
  TrainingOf(job.workload)->clip_norm = 1;
  const std::unique_ptr<Trainer> trainer = Make(job);
  Gradients gradients;
  Differentiate(*trainer, &gradients);
  Floats(gradients.at("fc1.bias"))[0] = INFINITY;
  EXPECT_THAT(trainer->ReviewMeans().message(),
              testing::HasSubstr("the gradient is not finite at step 1"));
}

TEST(ImageTrainerTest, FailuresBecomeStatuses) {
  EXPECT_THAT(MakeModelTrainer(JobFor("vgg17"), 0, /*fill=*/nullptr).status(),
              IsError(absl::StatusCode::kInvalidArgument, "vgg17"));
  const std::unique_ptr<Trainer> trainer = Make(JobFor("mlp"));
  EXPECT_THAT(trainer->Update(0, 0.1),
              IsError(absl::StatusCode::kFailedPrecondition, "fc1.weight"));
  ASSERT_EQ(trainer->Forward(0), absl::OkStatus());
  EXPECT_THAT(trainer->Forward(2), IsError(absl::StatusCode::kInternal, "shapes"));
}

// An IDX folder whose images show their class as a bright stripe.
class StripesTest : public testing::Test {
 protected:
  static constexpr int kClasses = 3;
  static constexpr int kTestSamples = 11;

  StripesTest() {
    std::filesystem::create_directories(folder_);
    WriteSplit("train", 48);
    WriteSplit("t10k", kTestSamples);
  }
  ~StripesTest() override { std::filesystem::remove_all(folder_); }

  Job StripesJob(std::string_view model) const {
    Job job = JobFor(model);
    TrainingOf(job.workload)->data = folder_.string();
    return job;
  }

 private:
  void WriteSplit(const std::string& prefix, char samples) const {
    constexpr int kSide = 28;
    std::ofstream images(folder_ / (prefix + "-images-idx3-ubyte"), std::ios::binary);
    std::ofstream labels(folder_ / (prefix + "-labels-idx1-ubyte"), std::ios::binary);
    images << std::string{0, 0, 8, 3, 0, 0, 0, samples, 0, 0, 0, kSide, 0, 0, 0, kSide};
    labels << std::string{0, 0, 8, 1, 0, 0, 0, samples};
    for (int sample = 0; sample < samples; ++sample) {
      const int label = sample % kClasses;
      labels.put(static_cast<char>(label));
      for (int row = 0; row < kSide; ++row) {
        images << std::string(kSide, row * kClasses / kSide == label ? '\xff' : '\0');
      }
    }
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) / ("gradsync-stripes-" + std::to_string(getpid()));
};

TEST_F(StripesTest, LossFallsAndTheTestSetIsLearnt) {
  const std::unique_ptr<Trainer> trainer = Make(StripesJob("mlp"));
  EXPECT_THAT(Shapes(*trainer).at("fc3.weight"), ElementsAre(kClasses, 128));
  std::vector<double> losses;
  for (int step = 0; step < 40; ++step) {
    losses.push_back(Differentiate(*trainer));
    Update(*trainer, 0.1);
  }
  EXPECT_LT(losses.back(), losses.front() / 10);
  EXPECT_EQ(trainer->Evaluate([](int64_t, int64_t) {}).value().correct, kTestSamples);
}

TEST_F(StripesTest, RanksShareTheTestSetAndReportTheirProgress) {
  Job job = StripesJob("mlp");
  job.workers = 2;
  int64_t samples = 0;
  for (int rank = 0; rank < job.workers; ++rank) {
    std::vector<std::pair<int64_t, int64_t>> reports;
    const auto record = [&](int64_t done, int64_t total) { reports.emplace_back(done, total); };
    samples += Make(job, rank)->Evaluate(record).value().samples;
    EXPECT_THAT(reports, ElementsAre(Pair(1, 1)));
  }
  EXPECT_EQ(samples, kTestSamples);
}

TEST_F(StripesTest, OnlyTrainingMovesTheBatchNormStatistics) {
  const std::unique_ptr<Trainer> trainer = Make(StripesJob("vgg16-cifar"));
  const TensorView mean = trainer->buffers().front().values;
  const std::vector<float> initial = Copy(mean);
  EXPECT_EQ(trainer->Evaluate([](int64_t, int64_t) {}).value().samples, kTestSamples);
  EXPECT_EQ(Copy(mean), initial);
  Forward(*trainer);
  EXPECT_NE(Copy(mean), initial);
}

}  // namespace
}  // namespace gradsync
