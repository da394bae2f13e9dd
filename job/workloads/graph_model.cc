#include "job/workloads/graph_model.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/units.h"
#include "job/workloads/kinds.h"

namespace gradsync {

std::string OgbRootOf(const std::string& data) {
  std::error_code ignored;
  // The parent is found lexically, because the split may be a symbolic link.
  const std::filesystem::path above =
      std::filesystem::path(data + "/..").lexically_normal().parent_path();
  const bool names_split =
      above.filename() == "split" && !std::filesystem::exists(data + "/raw", ignored);
  return names_split ? above.parent_path().string() : data;
}

namespace workloads {

Facts FactsOf(const GraphModel& model) {
  return {
      .traits = {.unit = "node", .computes = true, .has_weights = true, .exchanges_boundary = true},
      .model_name = GraphModel::kName,
      .input = model.training.data,
      .global_batch = model.nodes,
      .scales_strongly = true,
      .pipeline = model.pipeline};
}

std::string Describe(const GraphModel& model, std::string_view hardware) {
  const std::string work = absl::StrFormat(
      "%s (%s, %d hidden) on %s of %d nodes, %s partition", GraphModel::kName,
      Plural(model.layers, "layer"), model.hidden,
      model.training.data == kSyntheticData ? "a synthetic graph" : model.training.data,
      model.nodes.value_or(0), model.partition == Partitioner::kMetis ? "METIS's" : "a random");
  return hardware.empty() ? "Model " + work : absl::StrCat(work, ", ", hardware, " per worker");
}

int64_t WorkerMemoryBytes(const GraphModel& model) {
  return kProcessBytes + *model.nodes * (1024 + 8 * model.layers * model.hidden);
}

void Resolve(GraphModel& model, const Resources& resources) {
  if (model.training.data == kSyntheticData && !model.edges)
    model.edges = UsualSyntheticEdges(model.nodes.value_or(0));
  model.nodes = resources.training_samples;
}

absl::Status DivideWork(GraphModel& model, int workers, const Resources& /*resources*/) {
  if (workers <= *model.nodes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%d workers cannot share a graph of %d nodes; use fewer", workers, *model.nodes));
}

}  // namespace workloads
}  // namespace gradsync
