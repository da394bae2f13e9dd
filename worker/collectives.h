#ifndef GRADSYNC_WORKER_COLLECTIVES_H_
#define GRADSYNC_WORKER_COLLECTIVES_H_

#include <vector>

#include "absl/status/status.h"
#include "data/named_tensor.h"
#include "gradsync/kv_store.h"

namespace gradsync {

// Blocking collectives on lists of tensors.

enum class Combine { kSum, kMean, kFromRank0 };

std::vector<TensorSpec> SpecsOf(const std::vector<NamedTensor>& tensors);

// The tensors' keys must exist.
absl::Status CombineAll(const std::vector<NamedTensor>& tensors, Combine how, KVStore& store);

// Adds the tensors' keys, combines the tensors, and releases the keys again.
absl::Status CombineOnce(const std::vector<NamedTensor>& tensors, Combine how, KVStore& store);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_COLLECTIVES_H_
