#ifndef GRADSYNC_MODELS_ARCHITECTURE_H_
#define GRADSYNC_MODELS_ARCHITECTURE_H_

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace gradsync {

// A model is described as plain data, so that its file compiles without LibTorch. A layer's `name`
// is its module's path in the PyTorch model, and prefixes the names of its tensors.
namespace layers {

// How a layer's weight and bias are first drawn.
enum class Init {
  kUniform,      // torch.nn's default: both within ±1/sqrt(fan in).
  kKaiming,      // Normal with variance 2/fan out; zero bias.
  kSmallNormal,  // Normal with deviation 0.01; zero bias.
};

// Padded by half its kernel, so that only the stride changes the image's size.
struct Conv {
  std::string name;
  int inputs;
  int outputs;
  int kernel;
  int stride = 1;
  bool bias = true;
  Init init = Init::kUniform;
};

// Flattens each sample first, in channel, height, width order.
struct Linear {
  std::string name;
  int inputs;
  int outputs;
  Init init = Init::kUniform;
};

struct BatchNorm {
  std::string name;
  int channels;
};

// Overwrites its input.
struct Relu {};

struct MaxPool {
  int kernel;
  int stride;
  int padding = 0;
};

struct GlobalAveragePool {};

struct Dropout {
  double probability;
};

struct Residual;

using Layer =
    std::variant<Conv, Linear, BatchNorm, Relu, MaxPool, GlobalAveragePool, Dropout, Residual>;

// body(x) + shortcut(x). An empty shortcut is the identity.
struct Residual {
  std::string name;
  std::vector<Layer> body;
  std::vector<Layer> shortcut;
};

}  // namespace layers

// Layers in forward order. Each one that has parameters begins a stage, as the first must.
using Architecture = std::vector<layers::Layer>;

// The architecture of a model in job/model_catalog.h, with `classes` outputs.
absl::StatusOr<Architecture> MakeArchitecture(std::string_view model, int classes);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_ARCHITECTURE_H_
