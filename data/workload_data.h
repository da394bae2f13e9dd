#ifndef GRADSYNC_DATA_WORKLOAD_DATA_H_
#define GRADSYNC_DATA_WORKLOAD_DATA_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "data/graph/graph_cache.h"
#include "job/job.h"
#include "proto/checkpoint.pb.h"

namespace gradsync {

// Questions about the data that a job's workload reads. They use only the job's workload and seed,
// so the job need not be resolved. They call `fill` if a graph is not yet in the cache.

// Counts the training samples, or a graph's nodes. Zero for a workload without weights.
absl::StatusOr<int64_t> CountTrainingSamples(const Job& job, const GraphCache::Filler& fill);

// Identifies the data set, the graph or the profile by its content, so that a resumed job can tell
// whether it has changed. Sets `data` or `profile`, and neither for synthetic data.
absl::StatusOr<v1::Inputs> InputsOfWorkload(const Job& job, const GraphCache::Filler& fill);

// Equal on two hosts when they hold the same files for the workload. It does not fill the graph
// cache. Empty for a workload that reads no data.
absl::StatusOr<std::string> QuickFingerprintOf(const Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_DATA_WORKLOAD_DATA_H_
