#include "models/architecture.h"

#include <array>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "models/mlp.h"
#include "models/resnet.h"
#include "models/vgg.h"

namespace gradsync {
namespace {

struct Entry {
  std::string_view model;
  Architecture (*make)(int classes);
};

constexpr auto kArchitectures = std::to_array<Entry>({
    {"vgg11", Vgg11},
    {"vgg13", Vgg13},
    {"vgg16", Vgg16},
    {"vgg19", Vgg19},
    {"resnet50", ResNet50},
    {"vgg16-cifar", Vgg16Cifar},
    {"mlp", Mlp},
});

}  // namespace

absl::StatusOr<Architecture> MakeArchitecture(std::string_view model, int classes) {
  for (const Entry& entry : kArchitectures) {
    if (entry.model == model) return entry.make(classes);
  }
  return absl::InvalidArgumentError(absl::StrCat("model '", model, "' has no architecture"));
}

}  // namespace gradsync
