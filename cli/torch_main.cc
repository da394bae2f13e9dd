#include <functional>

#include "cli/program.h"
#include "cluster/partitioner.h"
#include "job/job.h"
#include "models/model_trainer.h"

int main(int argc, char** argv) {
  return gradsync::Main(argc, argv, [](const gradsync::Job& job, int rank) {
    return gradsync::MakeModelTrainer(
        job, rank, std::bind_front(gradsync::PartitionInChild, /*announces=*/rank == 0));
  });
}
