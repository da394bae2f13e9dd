#include "models/mlp.h"

#include "models/architecture.h"

namespace gradsync {

Architecture Mlp(int classes) {
  return {
      layers::Linear{.name = "fc1", .inputs = 28 * 28, .outputs = 256}, layers::Relu{},
      layers::Linear{.name = "fc2", .inputs = 256, .outputs = 128},     layers::Relu{},
      layers::Linear{.name = "fc3", .inputs = 128, .outputs = classes},
  };
}

}  // namespace gradsync
