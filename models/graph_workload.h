#ifndef GRADSYNC_MODELS_GRAPH_WORKLOAD_H_
#define GRADSYNC_MODELS_GRAPH_WORKLOAD_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/graph/graph_cache.h"
#include "worker/workload.h"

namespace gradsync {

// Makes one rank's GraphSAGE workload for a resolved job, and sets the process's number of compute
// threads to the job's.
absl::StatusOr<std::unique_ptr<Workload>> MakeGraphWorkload(const v1::Job& job, int rank,
                                                            const GraphCache::Filler& fill);

}  // namespace gradsync

#endif  // GRADSYNC_MODELS_GRAPH_WORKLOAD_H_
