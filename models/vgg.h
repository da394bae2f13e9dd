#ifndef GRADSYNC_MODELS_VGG_H_
#define GRADSYNC_MODELS_VGG_H_

#include "models/architecture.h"

namespace gradsync {

// Simonyan and Zisserman's networks for 224 px images, named and initialised as in torchvision.
Architecture Vgg11(int classes);
Architecture Vgg13(int classes);
Architecture Vgg16(int classes);
Architecture Vgg19(int classes);

// VGG16's convolutions for 32 px images, with batch norm, a single linear layer and torch.nn's
// default initialisation.
Architecture Vgg16Cifar(int classes);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_VGG_H_
