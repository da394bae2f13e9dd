#ifndef GRADSYNC_WORKER_GRAPH_LOCALITY_H_
#define GRADSYNC_WORKER_GRAPH_LOCALITY_H_

#include "worker/graph/graph.h"

namespace gradsync {

// The same whole graph, numbered so that neighbours tend to lie close together. Summing over them
// then finds most in the CPU's cache. Its `ids` are the old numbers.
Graph WithLocality(const Graph& whole);

}  // namespace gradsync

#endif  // GRADSYNC_WORKER_GRAPH_LOCALITY_H_
