#ifndef GRADSYNC_WORKER_COLLECTIVES_H_
#define GRADSYNC_WORKER_COLLECTIVES_H_

#include <vector>

#include "absl/status/status.h"
#include "gradsync/kv_store.h"
#include "worker/workload.h"

namespace gradsync {

// Operations on whole lists of tensors, which return when they have ended.

enum class Combine { kSum, kMean, kFromRank0 };

std::vector<TensorSpec> SpecsOf(const std::vector<NamedTensor>& tensors);

// For tensors whose keys exist.
absl::Status CombineAll(const std::vector<NamedTensor>& tensors, Combine how, KVStore& store);

// For tensors that are needed once: adds their keys, and releases them again.
absl::Status CombineOnce(const std::vector<NamedTensor>& tensors, Combine how, KVStore& store);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_COLLECTIVES_H_
