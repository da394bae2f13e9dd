#include "models/model_trainer.h"

#include <ATen/Parallel.h>

#include <variant>

#include "absl/functional/overload.h"
#include "models/torch_support.h"

namespace gradsync {

absl::StatusOr<std::unique_ptr<Trainer>> MakeModelTrainer(const Job& job, int rank,
                                                          const GraphCache::Filler& fill) {
  const auto make = absl::Overload{
      [&](const ImageModel& model) { return MakeImageTrainer(model, job, rank); },
      [&](const GraphModel& model) { return MakeGraphTrainer(model, job, rank, fill); },
      [](const auto&) -> absl::StatusOr<std::unique_ptr<Trainer>> {
        return absl::InternalError("the job has no built-in model");
      }};
  return CatchErrors("building the model", [&] {
    at::set_num_threads(job.threads);
    return std::visit(make, job.workload);
  });
}

}  // namespace gradsync
