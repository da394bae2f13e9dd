#ifndef GRADSYNC_JOB_MODEL_CATALOG_H_
#define GRADSYNC_JOB_MODEL_CATALOG_H_

#include <array>
#include <string_view>

namespace gradsync {

// What must be known about a model without loading LibTorch.
struct ModelInfo {
  std::string_view name;
  int channels;
  int side;     // Of the square input, in pixels.
  int classes;  // With synthetic data; other data brings its own count.
};

inline constexpr auto kModels = std::to_array<ModelInfo>({
    {"vgg11", 3, 224, 1000},
    {"vgg13", 3, 224, 1000},
    {"vgg16", 3, 224, 1000},
    {"vgg19", 3, 224, 1000},
    {"resnet50", 3, 224, 1000},
    {"vgg16-cifar", 3, 32, 10},
    {"mlp", 1, 28, 10},
});

// Null if there is no such model.
constexpr const ModelInfo* FindModel(std::string_view name) {
  for (const ModelInfo& model : kModels) {
    if (model.name == name) return &model;
  }
  return nullptr;
}

}  // namespace gradsync

#endif  // GRADSYNC_JOB_MODEL_CATALOG_H_
