#ifndef GRADSYNC_MODELS_NETWORK_H_
#define GRADSYNC_MODELS_NETWORK_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "models/architecture.h"

namespace gradsync {

enum class Phase { kTrain, kEvaluate };

// An architecture's tensors and the functions over them. Like all code that calls LibTorch, these
// report failures by throwing.
//
// Every tensor is dense float32, with PyTorch's name and shape. Images and convolution weights lie
// in memory channels-last: it is how batches arrive, and oneDNN is no slower with it.
struct Network {
  using Function = std::function<at::Tensor(const at::Tensor& input, Phase phase)>;

  struct Variable {
    std::string name;
    at::Tensor tensor;
  };

  struct Stage {
    std::string name;
    std::vector<Variable> parameters;
    Function forward;
  };

  std::vector<Stage> stages;
  std::vector<Variable> buffers;
  // Seeds dropout from the step's number, so that there is no random state to save.
  std::function<void(int64_t step)> begin_step;
};

// The device that a network computes on, and the type that its convolutions and linear layers
// compute in. Weights stay float32, and are rounded to that type at each use.
struct Arithmetic {
  at::Device device = at::kCPU;
  at::ScalarType type = at::kFloat;
  bool emulated = false;  // See EffectivePrecision.
};

// The initial weights depend on `seed` alone, and dropout's masks on `seed`, `rank`, the step and
// the kind of device.
Network BuildNetwork(const Architecture& architecture, uint64_t seed, int rank,
                     const Arithmetic& arithmetic = {});

// LibTorch's generator uses only 32 bits of its seed, so everything is mixed into those.
uint32_t MixSeed(uint64_t seed, std::vector<uint32_t> stream);

// The elements of a dense tensor in memory order, shared with it and hidden from autograd.
inline at::Tensor FlatView(const at::Tensor& dense) {
  return dense.detach().as_strided({dense.numel()}, {1});
}

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_NETWORK_H_
