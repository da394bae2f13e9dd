#include "models/vgg.h"

#include <array>
#include <cstddef>
#include <string>

#include "absl/strings/str_cat.h"
#include "models/architecture.h"

namespace gradsync {
namespace {

using layers::Init;

// The convolutions in each of the five blocks. A pooling layer ends each block.
using Depths = std::array<int, 5>;

constexpr Depths kVgg16Depths = {2, 2, 3, 3, 3};
constexpr std::array kBlockChannels = {64, 128, 256, 512, 512};

Architecture Features(const Depths& depths, bool batch_norm, Init init) {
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

Architecture Vgg(const Depths& depths, int classes) {
  Architecture model = Features(depths, /*batch_norm=*/false, Init::kKaiming);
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

}  // namespace

Architecture Vgg11(int classes) { return Vgg({1, 1, 2, 2, 2}, classes); }
Architecture Vgg13(int classes) { return Vgg({2, 2, 2, 2, 2}, classes); }
Architecture Vgg16(int classes) { return Vgg(kVgg16Depths, classes); }
Architecture Vgg19(int classes) { return Vgg({2, 2, 4, 4, 4}, classes); }

Architecture Vgg16Cifar(int classes) {
  Architecture model = Features(kVgg16Depths, /*batch_norm=*/true, Init::kUniform);
  model.emplace_back(layers::Linear{"classifier", kBlockChannels.back(), classes});
  return model;
}

}  // namespace gradsync
