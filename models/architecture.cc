#include "models/architecture.h"

#include <array>
#include <cstddef>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

using layers::Init;

// The convolutions in each of the five blocks. A pooling layer ends each block.
using Depths = std::array<int, 5>;

constexpr Depths kVgg16Depths = {2, 2, 3, 3, 3};
constexpr std::array kBlockChannels = {64, 128, 256, 512, 512};

Architecture VggFeatures(const Depths& depths, bool batch_norm, Init init) {
  Architecture model;
  // torch.nn.Sequential numbers every layer, with parameters or without.
  const auto next_name = [&model] { return absl::StrCat("features.", model.size()); };
  int inputs = 3;
  for (size_t block = 0; block < depths.size(); ++block) {
    const int outputs = kBlockChannels[block];
    for (int i = 0; i < depths[block]; ++i) {
      model.emplace_back(layers::Conv{
          .name = next_name(), .inputs = inputs, .outputs = outputs, .kernel = 3, .init = init});
      if (batch_norm) model.emplace_back(layers::BatchNorm{next_name(), outputs});
      model.emplace_back(layers::Relu{});
      inputs = outputs;
    }
    model.emplace_back(layers::MaxPool{.kernel = 2, .stride = 2});
  }
  return model;
}

// Simonyan and Zisserman's networks for 224 px images, named and initialised as in torchvision.
Architecture Vgg(const Depths& depths, int classes) {
  Architecture model = VggFeatures(depths, /*batch_norm=*/false, Init::kKaiming);
  // torchvision's adaptive pooling to 7x7 is left out: at 224 px it changes nothing.
  const Architecture classifier = {
      layers::Linear{"classifier.0", kBlockChannels.back() * 7 * 7, 4096, Init::kSmallNormal},
      layers::Relu{},
      layers::Dropout{0.5},
      layers::Linear{"classifier.3", 4096, 4096, Init::kSmallNormal},
      layers::Relu{},
      layers::Dropout{0.5},
      layers::Linear{"classifier.6", 4096, classes, Init::kSmallNormal},
  };
  model.insert(model.end(), classifier.begin(), classifier.end());
  return model;
}

// VGG16's convolutions for 32 px images, with batch norm, a single linear layer and torch.nn's
// default initialisation.
Architecture Vgg16Cifar(int classes) {
  Architecture model = VggFeatures(kVgg16Depths, /*batch_norm=*/true, Init::kUniform);
  model.emplace_back(layers::Linear{"classifier", kBlockChannels.back(), classes});
  return model;
}

constexpr int kStemChannels = 64;
// A bottleneck's output is this many times as wide as its inside.
constexpr int kExpansion = 4;
constexpr std::array kBlocksPerGroup = {3, 4, 6, 3};

// The batch norm that follows each convolution supplies its bias.
layers::Conv Conv(std::string name, int inputs, int outputs, int kernel, int stride) {
  return {std::move(name), inputs, outputs, kernel, stride, /*bias=*/false, layers::Init::kKaiming};
}

layers::Residual Bottleneck(const std::string& name, int inputs, int width, int stride) {
  const int outputs = width * kExpansion;
  layers::Residual block{.name = name};
  block.body = {
      Conv(name + ".conv1", inputs, width, /*kernel=*/1, /*stride=*/1),
      layers::BatchNorm{name + ".bn1", width},
      layers::Relu{},
      Conv(name + ".conv2", width, width, /*kernel=*/3, stride),
      layers::BatchNorm{name + ".bn2", width},
      layers::Relu{},
      Conv(name + ".conv3", width, outputs, /*kernel=*/1, /*stride=*/1),
      layers::BatchNorm{name + ".bn3", outputs},
  };
  if (stride != 1 || inputs != outputs) {
    block.shortcut = {
        Conv(name + ".downsample.0", inputs, outputs, /*kernel=*/1, stride),
        layers::BatchNorm{name + ".downsample.1", outputs},
    };
  }
  return block;
}

// torchvision's ResNet-50 (v1.5, which strides in the 3x3 convolutions) for 224 px images.
Architecture ResNet50(int classes) {
  Architecture model = {
      Conv("conv1", 3, kStemChannels, /*kernel=*/7, /*stride=*/2),
      layers::BatchNorm{"bn1", kStemChannels},
      layers::Relu{},
      layers::MaxPool{.kernel = 3, .stride = 2, .padding = 1},
  };
  int channels = kStemChannels;
  for (size_t group = 0; group < kBlocksPerGroup.size(); ++group) {
    const int width = kStemChannels << group;
    for (int block = 0; block < kBlocksPerGroup[group]; ++block) {
      const int stride = group > 0 && block == 0 ? 2 : 1;
      const std::string name = absl::StrCat("layer", group + 1, ".", block);
      model.emplace_back(Bottleneck(name, channels, width, stride));
      model.emplace_back(layers::Relu{});
      channels = width * kExpansion;
    }
  }
  model.emplace_back(layers::GlobalAveragePool{});
  model.emplace_back(layers::Linear{"fc", channels, classes});
  return model;
}

// A small perceptron for 28 px grey images. It has no batch norm or dropout, so its losses do not
// depend on how a step's samples are divided among workers.
Architecture Mlp(int classes) {
  return {
      layers::Linear{.name = "fc1", .inputs = 28 * 28, .outputs = 256}, layers::Relu{},
      layers::Linear{.name = "fc2", .inputs = 256, .outputs = 128},     layers::Relu{},
      layers::Linear{.name = "fc3", .inputs = 128, .outputs = classes},
  };
}

}  // namespace

absl::StatusOr<Architecture> MakeArchitecture(std::string_view model, int classes) {
  if (model == "vgg11") return Vgg({1, 1, 2, 2, 2}, classes);
  if (model == "vgg13") return Vgg({2, 2, 2, 2, 2}, classes);
  if (model == "vgg16") return Vgg(kVgg16Depths, classes);
  if (model == "vgg19") return Vgg({2, 2, 4, 4, 4}, classes);
  if (model == "vgg16-cifar") return Vgg16Cifar(classes);
  if (model == "resnet50") return ResNet50(classes);
  if (model == "mlp") return Mlp(classes);
  return InvalidArgument("model '", model, "' has no architecture");
}

}  // namespace gradsync
