#include <functional>

#include "cli/program.h"
#include "cluster/partitioner.h"
#include "models/graph_workload.h"
#include "models/torch_workload.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

absl::StatusOr<std::unique_ptr<Workload>> MakeWorkload(const v1::Job& job, int rank) {
  if (!IsGraph(job)) return MakeTorchWorkload(job, rank);
  return MakeGraphWorkload(job, rank, std::bind_front(PartitionInChild, /*speaks=*/rank == 0));
}

}  // namespace
}  // namespace gradsync

int main(int argc, char** argv) { return gradsync::Main(argc, argv, gradsync::MakeWorkload); }
