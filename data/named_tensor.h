#ifndef GRADSYNC_DATA_NAMED_TENSOR_H_
#define GRADSYNC_DATA_NAMED_TENSOR_H_

#include <memory>
#include <span>
#include <utility>

#include "gradsync/tensor.h"

namespace gradsync {

// A tensor of a model or of a file. A trainer's `values` stay valid, and in place, for the
// trainer's life. They are empty for a parameter that has a gradient but no weights, as in replay.
struct NamedTensor {
  TensorSpec spec;
  TensorView values;
  bool channels_last = false;  // Of four dimensions, the second is the innermost in memory.
};

// A tensor without dimensions that views `number`, which `owner` keeps alive.
template <typename T>
NamedTensor ScalarOf(const char* name, T& number, std::shared_ptr<void> owner) {
  return {{name, {}, DataTypeOf<T>()}, ViewOf(std::span(&number, 1), std::move(owner))};
}

}  // namespace gradsync

#endif  // GRADSYNC_DATA_NAMED_TENSOR_H_
