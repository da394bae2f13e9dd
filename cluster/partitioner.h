#ifndef GRADSYNC_CLUSTER_PARTITIONER_H_
#define GRADSYNC_CLUSTER_PARTITIONER_H_

#include "absl/status/status.h"
#include "proto/graph.pb.h"

namespace gradsync {

// A GraphCache::Filler that does its work in a child process. When the child ends, the whole
// graph's memory is freed, and METIS's output and signal handlers go with it. With `announces`, the
// user is told what is happening if it takes long.
absl::Status PartitionInChild(bool announces, const v1::PartitionRequest& request);

// The body of that child. It prints its status for the parent to read.
void RunPartitioner(const v1::PartitionRequest& request);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_PARTITIONER_H_
