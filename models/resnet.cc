#include "models/resnet.h"

#include <array>
#include <cstddef>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "models/architecture.h"

namespace gradsync {
namespace {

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

}  // namespace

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

}  // namespace gradsync
