#include "models/network.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "models/architecture.h"

namespace gradsync {
namespace {

using Function = Network::Function;
using layers::Init;

// torch.nn.BatchNorm2d's defaults.
constexpr double kBatchNormMomentum = 0.1;
constexpr double kBatchNormEpsilon = 1e-5;

Function Chain(Function first, Function second) {
  if (!first) return second;
  return [first = std::move(first), second = std::move(second)](
             const at::Tensor& input, Phase phase) { return second(first(input, phase), phase); };
}

at::Tensor Operand(const Arithmetic& arithmetic, const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  const at::Tensor rounded = tensor.to(arithmetic.type);
  return arithmetic.emulated ? rounded.to(at::kFloat) : rounded;
}

// Turns each layer into a function, creating the tensors that it needs on the way.
class Builder {
 public:
  Builder(uint64_t seed, int rank, const Arithmetic& arithmetic)
      : arithmetic_(arithmetic),
        weight_generator_(at::make_generator<at::CPUGeneratorImpl>(MixSeed(seed, {0}))),
        dropout_generator_(at::globalContext().defaultGenerator(arithmetic.device).clone()) {
    network_.begin_step = [seed, stream = 1U + rank,
                           generator = dropout_generator_](int64_t step) mutable {
      generator.set_current_seed(MixSeed(seed, {stream, static_cast<uint32_t>(step)}));
    };
  }

  Network Build(const Architecture& architecture) && {
    for (const layers::Layer& layer : architecture) {
      std::visit([this](const auto& kind) { Append(kind); }, layer);
    }
    return std::move(network_);
  }

 private:
  template <typename Kind>
  void Append(const Kind& layer) {
    // The layers that have names are those that have parameters.
    if constexpr (requires { layer.name; }) network_.stages.push_back({.name = layer.name});
    TORCH_CHECK(!network_.stages.empty(), "a model's first layer must have parameters");
    Function& forward = network_.stages.back().forward;
    forward = Chain(std::move(forward), Make(layer));
  }

  // Empty if there are no layers.
  Function MakeSequence(const std::vector<layers::Layer>& sequence) {
    Function forward;
    for (const layers::Layer& layer : sequence) {
      forward = Chain(std::move(forward),
                      std::visit([this](const auto& kind) { return Make(kind); }, layer));
    }
    return forward;
  }

  Function Make(const layers::Conv& conv) {
    const at::Tensor weight =
        AddWeight(conv.name, conv.init,
                  at::empty({conv.outputs, conv.inputs, conv.kernel, conv.kernel}, at::kFloat,
                            at::MemoryFormat::ChannelsLast));
    const at::Tensor bias = conv.bias ? AddBias(conv.name, conv.init, weight) : at::Tensor();
    return [weight, bias, in = arithmetic_, stride = conv.stride, padding = conv.kernel / 2](
               const at::Tensor& input, Phase) {
      return at::conv2d(Operand(in, input), Operand(in, weight), Operand(in, bias),
                        {stride, stride}, {padding, padding})
          .to(in.type);
    };
  }

  Function Make(const layers::Linear& linear) {
    const at::Tensor weight =
        AddWeight(linear.name, linear.init, at::empty({linear.outputs, linear.inputs}));
    const at::Tensor bias = AddBias(linear.name, linear.init, weight);
    return [weight, bias, in = arithmetic_](const at::Tensor& input, Phase) {
      return at::linear(Operand(in, input.flatten(1)), Operand(in, weight), Operand(in, bias))
          .to(in.type);
    };
  }

  Function Make(const layers::BatchNorm& norm) {
    const at::Tensor weight = AddParameter(norm.name + ".weight", at::ones({norm.channels}));
    const at::Tensor bias = AddParameter(norm.name + ".bias", at::zeros({norm.channels}));
    const at::Tensor mean = AddBuffer(norm.name + ".running_mean", at::zeros({norm.channels}));
    const at::Tensor variance = AddBuffer(norm.name + ".running_var", at::ones({norm.channels}));
    return [weight, bias, mean, variance](const at::Tensor& input, Phase phase) {
      return at::batch_norm(input, weight, bias, mean, variance, phase == Phase::kTrain,
                            kBatchNormMomentum, kBatchNormEpsilon, /*cudnn_enabled=*/true);
    };
  }

  static Function Make(layers::Relu) {
    return [](const at::Tensor& input, Phase) { return input.relu_(); };
  }

  static Function Make(layers::MaxPool pool) {
    return [pool](const at::Tensor& input, Phase) {
      return at::max_pool2d(input, {pool.kernel, pool.kernel}, {pool.stride, pool.stride},
                            {pool.padding, pool.padding});
    };
  }

  static Function Make(layers::GlobalAveragePool) {
    return [](const at::Tensor& input, Phase) { return at::adaptive_avg_pool2d(input, {1, 1}); };
  }

  // at::dropout does the same, but only with the process's global generator.
  Function Make(layers::Dropout dropout) {
    return [keep = 1 - dropout.probability, generator = dropout_generator_](const at::Tensor& input,
                                                                            Phase phase) {
      if (phase == Phase::kEvaluate) return input;
      return input.mul(at::empty_like(input).bernoulli_(keep, generator).div_(keep));
    };
  }

  Function Make(const layers::Residual& block) {
    Function body = MakeSequence(block.body);
    Function shortcut = MakeSequence(block.shortcut);
    return [body = std::move(body), shortcut = std::move(shortcut)](const at::Tensor& input,
                                                                    Phase phase) {
      return body(input, phase).add_(shortcut ? shortcut(input, phase) : input);
    };
  }

  // `weight` is uninitialised, and shaped outputs by inputs by any kernel dimensions.
  at::Tensor AddWeight(const std::string& layer, Init init, const at::Tensor& weight) {
    if (init == Init::kUniform) {
      FillUniform(FlatView(weight), weight);
    } else {
      const int64_t fan_out = weight.numel() / weight.size(1);
      const double deviation = init == Init::kKaiming ? std::sqrt(2.0 / fan_out) : 0.01;
      FlatView(weight).normal_(0, deviation, weight_generator_);
    }
    return AddParameter(layer + ".weight", weight);
  }

  at::Tensor AddBias(const std::string& layer, Init init, const at::Tensor& weight) {
    const at::Tensor bias = at::zeros({weight.size(0)});
    if (init == Init::kUniform) FillUniform(bias, weight);
    return AddParameter(layer + ".bias", bias);
  }

  // Draws `values` within the bound that the fan in of `weight` sets.
  void FillUniform(const at::Tensor& values, const at::Tensor& weight) {
    const int64_t fan_in = weight.numel() / weight.size(0);
    const double bound = 1 / std::sqrt(fan_in);
    values.uniform_(-bound, bound, weight_generator_);
  }

  // Both take a tensor on the CPU, so that the first weights are the same on any device.
  at::Tensor AddParameter(std::string name, const at::Tensor& tensor) {
    const at::Tensor placed = tensor.to(arithmetic_.device).requires_grad_();
    return network_.stages.back().parameters.emplace_back(std::move(name), placed).tensor;
  }

  at::Tensor AddBuffer(std::string name, const at::Tensor& tensor) {
    return network_.buffers.emplace_back(std::move(name), tensor.to(arithmetic_.device)).tensor;
  }

  const Arithmetic arithmetic_;
  at::Generator weight_generator_;
  at::Generator dropout_generator_;
  Network network_;
};

}  // namespace

uint32_t MixSeed(uint64_t seed, std::vector<uint32_t> stream) {
  stream.insert(stream.begin(), {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)});
  std::seed_seq sequence(stream.begin(), stream.end());
  uint32_t mixed = 0;
  sequence.generate(&mixed, &mixed + 1);
  return mixed;
}

Network BuildNetwork(const Architecture& architecture, uint64_t seed, int rank,
                     const Arithmetic& arithmetic) {
  return Builder(seed, rank, arithmetic).Build(architecture);
}

}  // namespace gradsync
