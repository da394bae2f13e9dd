#ifndef GRADSYNC_CLUSTER_PARTITIONER_H_
#define GRADSYNC_CLUSTER_PARTITIONER_H_

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace gradsync {

// A GraphCache::Filler. The work is done by a child process, which returns the whole graph's memory
// when it ends, and takes with it METIS's printing and its handlers of signals. If it takes long
// and `speaks`, the user is told why.
absl::Status PartitionInChild(bool speaks, const v1::Job& job);

// What that child does. It prints its status for the parent.
void RunPartitioner(const v1::Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_CLUSTER_PARTITIONER_H_
