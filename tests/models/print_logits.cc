// Prints a saved model's logits, one a line: in evaluation, then in training.
//
//   print_logits MODEL CLASSES MODEL.SAFETENSORS <IMAGES
//
// The images are float32, in sample, height, width, channel order.

#include <ATen/ops/from_blob.h>

#include <fstream>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "base/status_macros.h"
#include "data/safetensors.h"
#include "job/model_catalog.h"
#include "models/architecture.h"
#include "models/network.h"

namespace gradsync {
namespace {

absl::Status Load(const std::string& path, const Network& network) {
  std::vector<Network::Variable> variables = network.buffers;
  for (const Network::Stage& stage : network.stages) {
    variables.insert(variables.end(), stage.parameters.begin(), stage.parameters.end());
  }
  std::vector<NamedTensor> tensors;
  tensors.reserve(variables.size());
  for (const auto& [name, tensor] : variables) {
    tensors.push_back({{name, tensor.sizes().vec()},
                       {tensor.data_ptr<float>(), tensor.numel()},
                       /*channels_last=*/tensor.dim() == 4});
  }
  std::ifstream file(path, std::ios::binary);
  return ReadSafetensors(file, tensors);
}

absl::Status PrintLogits(const std::string& name, int classes, const std::string& path) {
  ASSIGN_OR_RETURN(const Architecture architecture, MakeArchitecture(name, classes));
  const Network network = BuildNetwork(architecture, /*seed=*/0, /*rank=*/0);
  RETURN_IF_ERROR(Load(path, network));

  const ModelInfo& model = *FindModel(name);
  std::vector<char> bytes(std::istreambuf_iterator<char>(std::cin), {});
  const at::Tensor images = at::from_blob(bytes.data(), {std::ssize(bytes) / 4})
                                .view({-1, model.side, model.side, model.channels})
                                .permute({0, 3, 1, 2});
  for (const Phase phase : {Phase::kEvaluate, Phase::kTrain}) {
    at::Tensor values = images;
    for (const Network::Stage& stage : network.stages) values = stage.forward(values, phase);
    for (const float logit : std::span(values.data_ptr<float>(), values.numel())) {
      std::cout << std::setprecision(9) << logit << "\n";
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradsync

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const absl::Status status = gradsync::PrintLogits(argv[1], std::stoi(argv[2]), argv[3]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
