#ifndef GRADSYNC_MODELS_RESNET_H_
#define GRADSYNC_MODELS_RESNET_H_

#include "models/architecture.h"

namespace gradsync {

// torchvision's ResNet-50 (v1.5, which strides in the 3x3 convolutions) for 224 px images.
Architecture ResNet50(int classes);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_RESNET_H_
